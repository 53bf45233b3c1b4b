"""Walrus, a foundation model for continuum dynamics, on 2D data.

It is by McCabe et al., arXiv:2511.15684.

It departs from the code of arXiv:2605.15399 as follows.

- HalfWalrus has the size in that paper's text; the scripts set none. Its weights are
  not public, so without a `checkpoint` it is trained from scratch.
- Rotary frequencies are always learned, and there is no zero z velocity.
- Jitter and stochastic depth are drawn for each sample. At inference jitter comes from
  fixed keys, so that a score repeats.
- Any grid works. At a stride of 6, the decoder crops only what it wrapped.
"""

from jaxbreak.models.walrus.network import Walrus
from jaxbreak.models.walrus.presets import FULL, HALF

__all__ = ["FULL", "HALF", "Walrus"]
