"""EddyFormer, a two-stream transformer on spectral elements, in 2D.

The architecture is by the authors of github.com/ASK-Berkeley/EddyFormer.
"""

from jaxbreak.models.architecture import Architecture
from jaxbreak.models.eddyformer.network import EddyFormer, Size
from jaxbreak.models.eddyformer.presets import build, preset

__all__ = ["ARCHITECTURE", "EddyFormer", "Size"]

ARCHITECTURE = Architecture(build, preset)
