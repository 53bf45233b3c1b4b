"""N* in inversions, beside what the forward N* predicts."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxbreak.analysis import performance
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.storage.inversions import Inversions, Recovered

#: The flags that only an inversion's result can have.
FLAGS = {
    "no_match": (
        "no rung's inversion is as accurate, so N* is against the most accurate one"
    ),
    "iteration_limit": (
        "the surrogate or its match took the most iterations allowed, and more may "
        "change N*"
    ),
    "wrong_gradient": (
        "the gradient of the surrogate or of the reference is far from its own finite "
        "differences"
    ),
}

_SOLVES_PER_ITERATION = 2  # forward, and adjoint
_WRONG_SLOPE = 0.25


@dataclass(frozen=True)
class InverseResult:
    """One surrogate at one number of iterations, against one ladder.

    Attributes:
        inverse: Its errors are the unknown's, and its costs and N* are of inversions.
        forward: The same weights against the same ladder, on the forward task.
        rung: The matched inversion's; or the prior's mean, with no iterations.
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
        """If each iteration saved as much as two forward solves do."""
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
        self.inverse = Analysis(measured.comparison)
        self.label = forward.label
        self.reference = measured.rungs[forward.comparison.reference.name]

    @cached_property
    def results(self) -> list[InverseResult]:
        return [
            self._result(surrogate, ladder)
            for surrogate in self.inverse.surrogates("avg")
            for ladder in self.inverse.ladders
        ]

    def headline(self, model: str) -> InverseResult:
        """On the tuned ladder, the most accurate that pays off, or else of all."""
        own = [
            result
            for result in self.results
            if (result.inverse.model, result.inverse.ladder) == (model, "tuned")
        ]
        paying = [result for result in own if math.isfinite(result.inverse.n_star)]
        return min(paying or own, key=lambda r: (r.inverse.nrmse, r.inverse.n_star))

    @property
    def prior_error(self) -> float:
        return self.inverse.ladders["tuned"].performances("avg")[0].nrmse

    @property
    def reference_inversion(self) -> Performance:
        """At the number of iterations that is most accurate on validation data."""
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
        raised = {
            "no_match": "no_match" in performance.compare(surrogate, rungs).flags,
            "iteration_limit": max(self.reference.test) in (iterations, count),
            "wrong_gradient": is_wrong or not self.has_sound_reference,
        }
        return InverseResult(
            inverse=result,
            forward=self.forward.result(same_weights, ladder, "avg"),
            iterations=iterations,
            rung=rung,
            rung_iterations=count,
            gradient_error=float(np.mean([*map(self.gradient_error, scored)])),
            flags=(*result.flags, *(flag for flag in FLAGS if raised[flag])),
        )
