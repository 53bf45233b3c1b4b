"""A user's own solver that does not step in time, as functions."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from jaxbreak.core import plugins, shapes
from jaxbreak.core.docstrings import with_inherited_arguments
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.solvers import calls
from jaxbreak.solvers.callables import CallableProblem
from jaxbreak.solvers.inputs import shapes_of

_COMPARED = 3  # samples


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

    def try_out(self) -> None:
        """Refuse values in a row whose count depends on the sample, as nodes' does."""
        if self.jit or len(self.layout.grid) > 1 or self.layout.is_quantity:
            return
        ladder = self.ladder()
        rung, found = [ladder.reference, *ladder.paper][-1], set()
        for seed in range(_COMPARED):
            with suppress(InputError):  # its own job will say why
                found.add(self._example(rung, seed).shape)
        if len(found) > 1:
            raise InputError(
                f"solver: returns the shapes {sorted(found)} for different samples at "
                f"fidelity {rung.name}; for values at the nodes of a mesh, use a "
                "MeshProblem"
            )

    def _layout_of(self, case: Any, solution: shapes.Shape) -> Layout:
        return shapes.steady_layout(solution, shapes_of(case, "inputs"), self.channels)
