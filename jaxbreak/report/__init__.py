"""From records to what people read. Nothing here imports JAX.

- What a user asks for: `report`, `advice`, `finding` and `calculator`.
- What they say: `verdicts`, `surrogates`, `caveats`, `legend`, `channels` and `laws`.
- How one thing is written: `numbers`, `rungs` and `cells`.
- Where it goes: `screen`, `terminal`, `page`, `tables`, `figures`, `exports`, `latex`.
"""
