"""The foundation model Poseidon (Herde et al., arXiv:2405.19101), and its scalable
operator transformer.

The published weights are licensed CC BY-NC 4.0, so they are downloaded on request and
never bundled.
"""

from jaxbreak.models.poseidon.network import Poseidon
from jaxbreak.models.poseidon.presets import BASE, LARGE, TINY

__all__ = ["BASE", "LARGE", "TINY", "Poseidon"]
