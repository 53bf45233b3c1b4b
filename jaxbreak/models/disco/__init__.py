"""DISCO (Morel, Han and Oyallon, arXiv:2504.19496): a transformer writes the operator
of a neural ODE.
"""

from jaxbreak.models.architecture import Architecture
from jaxbreak.models.disco.presets import build, preset

ARCHITECTURE = Architecture(build, preset)
