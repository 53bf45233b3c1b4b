"""Networks, as plain Equinox modules that are usable without the rest of jaxbreak."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
