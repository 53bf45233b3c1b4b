"""Walrus, a foundation model for continuum dynamics, on 2D data.

It is by McCabe et al., arXiv:2511.15684.
"""

from jaxbreak.models.walrus.network import Walrus
from jaxbreak.models.walrus.presets import FULL, HALF

__all__ = ["FULL", "HALF", "Walrus"]
