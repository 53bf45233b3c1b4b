"""`learned_solver`: a spectral rung whose coefficients are trained through it."""

from jaxbreak.surrogates.learned_solver.wrapper import ARCHITECTURE

__all__ = ["ARCHITECTURE"]
