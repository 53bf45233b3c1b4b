"""N* counted in whole inversions, beside the value that the forward N* predicts."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxbreak.analysis import flags, performance
from jaxbreak.analysis.iterations import AS_GOOD
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.storage.inversions import Inversions, Recovered

#: The flags that only an inversion's result can have.
_SOLVES_PER_ITERATION = 2  # forward, and adjoint
_WRONG_SLOPE = 0.25


@dataclass(frozen=True)
class InverseResult:
    """One surrogate at one number of iterations, against one ladder.

    Attributes:
        inverse: Its errors are the unknown's, and its costs and N* are of inversions.
        forward: The same weights against the same ladder, on the forward task.
        rung: The rung of the matched inversion, or the prior's mean, which takes no
            iterations.
    """

    inverse: Result
    forward: Result
    iterations: int
    rung: str | None
    rung_iterations: int | None
    gradient_error: float
    flags: tuple[str, ...]

    @property
    def n_star_predicted(self) -> float:
        """N* if each iteration saved as much time as two forward solves do."""
        if "trivial" in self.forward.flags:
            return math.inf
        return self.forward.n_star / (_SOLVES_PER_ITERATION * self.iterations)


class InverseAnalysis:
    """All that follows from one problem's inversions, in the average case.

    Attributes:
        inverse: The usual analysis, with whole inversions as its methods.
    """

    def __init__(self, measured: Inversions, forward: Analysis) -> None:
        self.measured, self.forward = measured, forward
        self.inverse = Analysis(measured.comparison, AS_GOOD)
        self.label = forward.label
        self.reference = measured.rungs[forward.comparison.reference.name]

    @cached_property
    def results(self) -> list[InverseResult]:
        return [
            self._result(surrogate, ladder)
            for surrogate in self.inverse.surrogates("avg")
            for ladder in self.inverse.ladders
        ]

    def tuned(self, model: str) -> list[InverseResult]:
        """A model's results on the tuned ladder, the most accurate first."""
        own = [
            result
            for result in self.results
            if (result.inverse.model, result.inverse.ladder) == (model, "tuned")
        ]
        return sorted(own, key=lambda r: (r.inverse.nrmse, r.inverse.n_star))

    def headline(self, model: str) -> InverseResult:
        """Its most accurate inversion, whether or not that pays off."""
        return self.tuned(model)[0]

    @property
    def prior_error(self) -> float:
        return self.inverse.ladders["tuned"].performances("avg")[0].nrmse

    @property
    def reference_inversion(self) -> Performance:
        """The reference's inversion, at the iterations that validate best."""
        return self.inverse.ladders["tuned"].performances("avg")[-1]

    @property
    def has_sound_reference(self) -> bool:
        return self.reference.slope_error <= _WRONG_SLOPE

    @property
    def methods(self) -> dict[str, Recovered]:
        """Every rung that was tried, and the first seed of every surrogate."""
        named = dict(self.measured.rungs)
        for one in self.forward.reported("avg"):
            if one.checkpoint in self.measured.runs:
                details = [f"{one.budget_s:g} s", f"{one.n_train:,} samples", one.swept]
                name = ", ".join([one.name, *filter(None, details)])
                named[name] = self.measured.runs[one.checkpoint]
        return named

    def gradient_error(self, method: Recovered) -> float:
        """The mean relative distance of the misfit's gradient from the reference's."""
        true = self.reference.gradients
        with np.errstate(all="ignore"):
            errors = np.linalg.norm(method.gradients - true, axis=1)
            errors /= np.linalg.norm(true, axis=1)
        return float(np.where(np.isnan(errors), np.inf, errors).mean())

    def _result(self, surrogate: Performance, ladder: str) -> InverseResult:
        result = self.inverse.result(surrogate, ladder, "avg")
        seeds = [run.training for run in self.inverse.trained.seeds(surrogate)]
        scored = [self.measured.runs[training.checkpoint] for training in seeds]
        iterations = seeds[0].form["iterations"]
        same_weights = next(
            one
            for one in self.forward.trained.of(surrogate.name, "avg")
            for run in self.forward.trained.seeds(one)
            if run.training.checkpoint == surrogate.checkpoint
        )
        rung, count = self.measured.stops.get(result.rung or "", (result.rung, None))
        rungs = self.inverse.ladders[ladder].performances("avg")
        is_wrong = any(_WRONG_SLOPE < one.slope_error < math.inf for one in scored)
        has_race = any(math.isfinite(r.nrmse) for r in rungs if not r.is_baseline)
        is_unmatched = "no_match" in performance.compare(surrogate, rungs).flags
        # With more iterations, a stop that is cheaper than the match might replace it.
        counts = [
            self.measured.stops[one.name][1]
            for one in rungs
            if not one.is_baseline and one.solve_s <= (result.rung_s or 0)
        ]
        raised = {
            "no_match": has_race and is_unmatched,
            "no_race": not has_race,
            "iteration_limit": max(self.reference.test) in (iterations, *counts),
            "wrong_gradient": is_wrong or not self.has_sound_reference,
        }
        return InverseResult(
            inverse=result,
            forward=self.forward.result(same_weights, ladder, "avg"),
            iterations=iterations,
            rung=rung,
            rung_iterations=count,
            gradient_error=float(np.mean([*map(self.gradient_error, scored)])),
            flags=(*result.flags, *(flag for flag in flags.INVERSE if raised[flag])),
        )
