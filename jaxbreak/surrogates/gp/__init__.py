"""`gp`: a Gaussian process from numbers or principal components to a solution."""

from jaxbreak.surrogates.gp.wrapper import ARCHITECTURE

__all__ = ["ARCHITECTURE"]
