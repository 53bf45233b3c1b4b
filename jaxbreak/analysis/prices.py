"""Costs in money, where the solver and the surrogate run on different hardware."""

import math
from dataclasses import dataclass

from jaxbreak.core.errors import InputError


@dataclass(frozen=True)
class Prices:
    """The price of a second on each side. By default costs stay in seconds."""

    surrogate: float = 1.0
    solver: float = 1.0

    @classmethod
    def given(cls, surrogate: float | None, solver: float | None) -> "Prices":
        """Check a user's two prices, of which both or neither must be given."""
        if surrogate is None and solver is None:
            return cls()
        if surrogate is None or solver is None:
            raise InputError(
                "give a price per second for both the surrogate and the solver, or "
                "for neither"
            )
        if not (0 < surrogate < math.inf and 0 < solver < math.inf):
            raise InputError(f"prices should be positive, not {surrogate} and {solver}")
        return cls(surrogate, solver)

    def cost(self, seconds: float, of_solver_s: float) -> float:
        """The price of a surrogate's `seconds`, of which `of_solver_s` run a solver."""
        return seconds * self.surrogate + of_solver_s * (self.solver - self.surrogate)
