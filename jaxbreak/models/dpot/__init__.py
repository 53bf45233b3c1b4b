"""DPOT, the denoising pre-training operator transformer, in 2D.

It is by Hao et al., arXiv:2403.03542.
"""

from jaxbreak.models.architecture import Architecture
from jaxbreak.models.dpot.network import DPOT, preset

__all__ = ["ARCHITECTURE", "DPOT"]

ARCHITECTURE = Architecture(DPOT, preset)
