"""The surrogates that a search may try for a target error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.solvers.ladder import Rung
from jaxbreak.storage.records import Resolution
from jaxbreak.study.setup import Setup
from jaxbreak.study.spec import ModelEntry
from jaxbreak.surrogates.families import sizes
from jaxbreak.surrogates.gp import reduction

# The shares of the target error that may come from a coarser grid and stride, and from
# training on a cheaper rung's data.
_REDUCTION, _DATA = 0.5, 0.25
# A rung that a network corrects costs less than this share of the matched solver.
_HYBRID_SHARE = 1 / 3
#: The speed-ups that learned solvers aim at: at first over the matched solver, and
#: later over the best method so far.
FIRST_GAINS, LATER_GAINS = (1.7, 1.3, 2.4), (1.15, 1.35)


@dataclass(frozen=True)
class Candidates:
    """Proposes surrogates, from what is known of the solvers before any is trained.

    Attributes:
        error: The target error.
    """

    setup: Setup
    error: float
    analysis: Analysis

    @cached_property
    def rungs(self) -> list[Performance]:
        """The solvers that were measured."""
        measured = self.analysis.ladders["tuned"].performances("avg")
        return [rung for rung in measured if not rung.is_baseline]

    @property
    def sources(self) -> list[Performance]:
        """The same, with the errors of the training data that they make."""
        return self.rungs

    @property
    def match(self) -> Performance:
        """The cheapest solver that meets the target error."""
        within = [rung for rung in self.rungs if rung.nrmse <= self.error]
        if self.setup.study.target_error:
            within = self.analysis.within(self.error, "avg")
        return min((r for r in self.rungs if r in within), key=lambda r: r.solve_s)

    @property
    def is_given_fields(self) -> bool:
        return bool(reduction.given_shapes(self.setup.problem.layout, 1)[1])

    def solve_s(self, rung: str | None) -> float:
        name = rung or self.setup.ladder.reference.name
        return next(one.solve_s for one in self.rungs if one.name == name)

    def gaussian_processes(self) -> list[ModelEntry]:
        """One on accurate data, one on cheaper data, and one on rough data, mended.

        A rung's error adds in squares to the fit's, which falls as the samples grow.
        """
        found = [self._data_from(self.sources)]
        if self.setup.problem.available is None:
            allowed = 0.7 * self.error
            usable = [r for r in self.sources if r.nrmse < allowed]
            rung = min(
                usable, key=lambda r: r.solve_s / math.sqrt(allowed**2 - r.nrmse**2)
            )
            if 1.5 * rung.solve_s < self.solve_s(found[0].get("train_on")):
                found.append({"train_on": rung.name})
            cheap = [r for r in self.sources if 2 * r.solve_s < rung.solve_s]
            rough = min(cheap, key=lambda r: r.nrmse, default=None)
            if rough and rough.nrmse < 0.5:
                found.append({"train_on": rough.name, "corrections": 1})
        return [ModelEntry(name="gp", **keys) for keys in found]

    def networks(self, resolution: Resolution) -> dict[str, list[ModelEntry]]:
        """The families of networks that suit the problem, each from its cheapest up.

        They work on the coarsest grid and stride that the target error allows.
        Convolutions need a field to work on.
        """
        problem, layout = self.setup.problem, self.setup.problem.layout
        # A user's own initial states need not share the equation's symmetries.
        own_starts = getattr(problem, "initial_function", None)
        augment = bool(layout.symmetries) and not own_starts
        shared = self._data_from(self.sources) | {"recipe": {"augment": augment}}
        reduced = shared | self._reduction(resolution)
        families = {"pod_mlp": family("pod_mlp", reduced)}
        if self.is_given_fields:
            families["fno"] = family("fno", reduced | {"mode": "direct"})
            families["unet"] = family("unet", reduced | {"mode": "direct"})
            families["ffno"] = family("ffno", reduced)
        most_s = _HYBRID_SHARE * self.match.solve_s
        cheap = [r for r in self.rungs if r.solve_s < most_s]
        rung = min(cheap, key=lambda rung: rung.nrmse, default=None)
        # A file may hold the test set alone.
        if rung and problem.available is None and not layout.is_quantity:
            # The fewest frames that span a whole number of its time steps.
            steps = getattr(self.setup.ladder.rung(rung.name).fidelity, "steps", 1)
            stride = getattr(steps, "denominator", 1)
            hybrid = shared | {"rung": rung.name, "stride": stride}
            families["hybrid unet"] = family("hybrid unet", hybrid)
        return families

    def learned_solvers(self, speed_up: float) -> list[ModelEntry]:
        """Learned solvers for this speed-up over the match, most promising first."""
        rungs, data = self.repairable(speed_up), self._data_from(self.sources)
        plain = [ModelEntry(name="learned_solver", rung=r.name, **data) for r in rungs]
        closed = [entry.replace(options={"closure": True}) for entry in plain[:1]]
        recovering = [
            plain[0].replace(rung=smaller.name, options={"recovery": True})
            for smaller in self.setup.ladder.carrying(rungs[:1])
        ]
        return [*plain[:3], *recovering, *plain[3:], *closed]

    def repairable(self, speed_up: float) -> list[Rung]:
        ladder, screened = self.setup.ladder, self.analysis.comparison.screened
        ranked = [(s.rung, s.work) for s in sorted(screened, key=lambda s: s.nrmse_avg)]
        return ladder.repairable(self.match.name, speed_up, dict(ranked))

    def _data_from(self, rungs: Sequence[Performance]) -> dict[str, Any]:
        if self.setup.problem.available is not None:
            return {}
        accurate = [rung for rung in rungs if rung.nrmse <= _DATA * self.error]
        rung = min(accurate, key=lambda rung: rung.solve_s)
        return {"train_on": rung.name} if 2 * rung.solve_s < self.solve_s(None) else {}

    def _reduction(self, resolution: Resolution) -> dict[str, Any]:
        allowed = _REDUCTION * self.error
        pairs = [
            (math.prod(grid) / stride, grid, stride)
            for (grid, in_space), (stride, in_time) in product(
                resolution.grids, resolution.strides
            )
            if math.hypot(in_space, in_time) <= allowed
        ]
        stored = self.setup.task.layout.grid
        _, grid, stride = min(pairs, default=(0, stored, 1))
        points = grid[0] if len(set(grid)) == 1 else grid
        return {"grid": None if grid == stored else points, "stride": stride}


def family(name: str, keys: dict[str, Any]) -> list[ModelEntry]:
    model = name.removeprefix("hybrid ")
    return [ModelEntry(name=model, options=one, **keys) for one in sizes(name)]
