"""DISCO, in which a transformer writes the operator of a neural ODE.

It is by Morel, Han and Oyallon, arXiv:2504.19496.
"""

from jaxbreak.models.architecture import Architecture
from jaxbreak.models.disco.presets import build, preset

ARCHITECTURE = Architecture(build, preset, has_own_loss=True)
