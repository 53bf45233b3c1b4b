"""The foundation model Poseidon, and its scalable operator transformer.

It is by Herde et al., arXiv:2405.19101. The published weights are licensed
CC BY-NC 4.0, so they are downloaded on request and never bundled.
"""

from jaxbreak.models.poseidon.network import Poseidon
from jaxbreak.models.poseidon.presets import BASE, LARGE, TINY

__all__ = ["BASE", "LARGE", "TINY", "Poseidon"]
