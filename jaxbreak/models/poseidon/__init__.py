"""The foundation model Poseidon, and its scalable operator transformer.

It is by Herde et al., arXiv:2405.19101. The published weights are licensed
CC BY-NC 4.0, so they are downloaded on request and never bundled.

It departs from the code of arXiv:2605.15399 as follows.

- At `paper` scale it starts from the published weights, as that paper's text says. The
  launch scripts do not pass them.
- Attention is the published cosine one, since the scripts' own has no place for the
  pretrained attention weights.
- One learning rate covers all tensors.
- A grid that does not fit is resampled to the next square that does.
"""

from jaxbreak.models.poseidon.network import Poseidon
from jaxbreak.models.poseidon.presets import BASE, LARGE, TINY

__all__ = ["BASE", "LARGE", "TINY", "Poseidon"]
