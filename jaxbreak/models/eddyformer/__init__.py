"""EddyFormer, a two-stream transformer on spectral elements, in 2D.

It is by Du and Krishnapriyan, arXiv:2510.24173.

It departs from the code of arXiv:2605.15399 as follows.

- Every field is predicted, where the scripts predict one.
- The scripts drop the last row and column of periodic data. The option `repeated_edge`
  restores that behaviour.
- Open grids are read by a cosine series. As in the reference, convolutions wrap even
  there.
"""

from jaxbreak.models.architecture import Architecture
from jaxbreak.models.eddyformer.network import EddyFormer, Size
from jaxbreak.models.eddyformer.presets import build, preset

__all__ = ["ARCHITECTURE", "EddyFormer", "Size"]

ARCHITECTURE = Architecture(build, preset)
