"""EddyFormer, a two-stream transformer on spectral elements, in 2D.

It is by Du and Krishnapriyan, arXiv:2510.24173.
"""

from jaxbreak.models.architecture import Architecture
from jaxbreak.models.eddyformer.network import EddyFormer, Size
from jaxbreak.models.eddyformer.presets import build, preset

__all__ = ["ARCHITECTURE", "EddyFormer", "Size"]

ARCHITECTURE = Architecture(build, preset)
