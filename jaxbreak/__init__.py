"""Is a neural PDE surrogate worth training?

jaxbreak measures its breakeven complexity (arXiv:2605.15399). The names in
`__init__.pyi` and those in `jaxbreak.models` are the whole public API. Each is imported
on first use, so that `--help` and `breakeven` do not wait for JAX, and importing them
changes no JAX setting.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
