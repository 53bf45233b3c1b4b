"""Neural surrogates. The architectures are plain Equinox modules, usable without the rest of jaxbreak."""

from typing import TYPE_CHECKING

from jaxbreak.lazy import exports

if TYPE_CHECKING:
    from jaxbreak.models.ffno import FFNO
    from jaxbreak.models.poseidon import Poseidon
    from jaxbreak.models.walrus import Walrus

__all__ = ["FFNO", "Poseidon", "Walrus"]
__getattr__ = exports(__name__, {"FFNO": ".ffno", "Poseidon": ".poseidon", "Walrus": ".walrus"})


def __dir__() -> list[str]:
    return __all__
