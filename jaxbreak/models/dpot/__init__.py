"""DPOT, the denoising pre-training operator transformer, in 2D.

It is by Hao et al., arXiv:2403.03542.

It departs from the code of arXiv:2605.15399 as follows.

- The optional instance norm is left out, and so is the cut at 32 modes, which acts only
  above 32 tokens a side.
- Grids are never resized, and β₁ does not cycle.
"""

from jaxbreak.models.architecture import Architecture
from jaxbreak.models.dpot.network import DPOT, preset

__all__ = ["ARCHITECTURE", "DPOT"]

ARCHITECTURE = Architecture(DPOT, preset)
