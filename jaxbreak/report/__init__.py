"""From records to what people read. Nothing here imports JAX.

- What a user asks for: `report`, `advice`, `finding`, `calculator`, `sharing` and
  `side_by_side`.
- What they say: `verdicts`, `surrogates`, `caveats`, `legend`, `columns`, `channels`
  and `laws`.
- How one thing is written: `numbers`, `rungs` and `cells`.
- Where it goes: `screen`, `terminal`, `page`, `tables`, `figures`, `exports`,
  `submission` and `latex`.
"""
