"""A user's own solver that does not step in time, as functions."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxbreak.core import plugins, shapes
from jaxbreak.core.docstrings import with_inherited_arguments
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.solvers import calls
from jaxbreak.solvers.callables import CallableProblem
from jaxbreak.solvers.inputs import shapes_of


@with_inherited_arguments
class SteadyProblem(CallableProblem):
    """A map from inputs, such as a permeability, to a field or to a few numbers.

    It also takes the arguments of `CallableProblem`, `OwnProblem` and `Problem`.

    Args:
        inputs: `inputs(key, fidelity)` returns a dict of numbers and fields. It must
            sample the same functions for a key at every fidelity.
        solver: `solver(inputs, fidelity)` returns a number, a vector or a field
            `[channel, *grid]`, which needs no axis for a single channel. The
            reference's output sets the stored grid.
    """

    inputs: plugins.Plugin

    @property
    def draws(self) -> dict[str, Any]:
        return {"inputs": self.inputs}

    def drawing(self, fidelity: Any) -> Callable[[Any], Any]:
        return self._bound(calls.at_fidelity, self.inputs, fidelity)

    def solving(self, fidelity: Any) -> Callable[[Any], Any]:
        return self._bound(calls.at_fidelity, self.solver, fidelity)

    def inputs_of(self, case: Any) -> Mapping[str, Any]:
        return case

    def check_case(self, case: Any) -> None:
        if not shapes_of(case, "inputs"):
            raise InputError("inputs: returns nothing that a solution could depend on")

    def _layout_of(self, case: Any, solution: shapes.Shape) -> Layout:
        return shapes.steady_layout(solution, shapes_of(case, "inputs"), self.channels)
