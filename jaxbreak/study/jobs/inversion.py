"""The jobs of an inverse problem: its prior, and the inversions through a method."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxbreak.analysis import iterations
from jaxbreak.core import metrics
from jaxbreak.core.layout import Split
from jaxbreak.core.measurement import Errors
from jaxbreak.core.method import Compilations
from jaxbreak.core.task import PRIOR_MEAN
from jaxbreak.inverse import gradients
from jaxbreak.inverse.inversion import Inversion
from jaxbreak.inverse.problem import InverseProblem
from jaxbreak.storage.inversions import FittedPrior, Recovered
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.ladder import RungSubject
from jaxbreak.study.jobs.training import ModelSubject

_VERSION = 1  # raise it when a change makes earlier inversions unfit for reuse
_GRADIENT_SAMPLES = 16


@dataclass(frozen=True)
class FitPrior(Job[FittedPrior]):
    """Fit the prior and score its mean, which shows mistakes before any training."""

    problem: InverseProblem

    kind, record, usual_s = "prior", FittedPrior, 3

    def describe(self) -> str:
        return "fit the prior"

    def settings(self) -> Any:
        return _VERSION, self.problem.identity, self.setup.study.held_out

    def run(self) -> FittedPrior:
        test, task = self.data("test"), self.problem.task("test")
        self.problem.require_same_unknown(test)
        return FittedPrior(
            modes=self.problem.prior.modes,
            test=self._errors("test"),
            validation=self._errors("validation"),
            true=self.problem.picture(task.truth(test, slice(0, 1))[0]),
            mean=self.problem.picture(task.mean),
        )

    def _errors(self, split: Split) -> Errors:
        task, data = self.problem.task(split), self.data(split)
        errors = task.score(task.baselines(data)[PRIOR_MEAN], data)
        metrics.require_defined(errors, 0, f"the unknown of {split}")
        return errors


@dataclass(frozen=True)
class Inverter:
    """The inversion through a rung or a trained model. It is built only once."""

    prior: FitPrior
    subject: RungSubject | ModelSubject

    @cached_property
    def inversion(self) -> Inversion:
        method = self.subject.differentiable(self.prior.problem)
        return self.prior.problem.method(method, self.prior.data("test"))


@dataclass(frozen=True)
class Stopped:
    """An inversion that stops after some iterations, as a `measure.Subject`."""

    inverter: Inverter
    iterations: int

    is_model = is_trained = False

    @property
    def title(self) -> str:
        return f"{self.iterations} iterations through {self.inverter.subject.title}"

    def method(self) -> Inversion:
        return self.inverter.inversion.stopping_at(self.iterations)

    def outputs_key(self) -> Any:
        inverter = self.inverter
        return inverter.prior.key, inverter.subject.outputs_key(), self.iterations

    def work_key(self) -> Any:
        inverter = self.inverter
        return inverter.prior.key, inverter.subject.work_key(), self.iterations

    def guess_s(self) -> float:
        return 3 * self.iterations * self.inverter.subject.guess_s()


@dataclass(frozen=True)
class Invert(Job[Recovered]):
    """Score the inversions through one method, after each number of iterations."""

    subject: Stopped

    kind, record = "inversions", Recovered

    @property
    def inverter(self) -> Inverter:
        return self.subject.inverter

    def describe(self) -> str:
        return f"invert through {self.inverter.subject.title}"

    def estimate_s(self) -> float:
        study, most = self.setup.study, self.inverter.prior.problem.counts[-1]
        return 3 + sum(study.held_out) * Stopped(self.inverter, most).guess_s()

    def settings(self) -> Any:
        return self.inverter.prior.key, self.inverter.subject.outputs_key()

    def compilations(self) -> Compilations:
        return self.compilations_of(self.subject.method())[:1]

    def run(self) -> Recovered:
        problem, inversion = self.inverter.prior.problem, self.inverter.inversion
        task, test = problem.task("test"), self.data("test")
        errors, first = problem.scored(inversion, test, self.data("validation"))
        inputs = task.inputs(test, slice(0, min(_GRADIENT_SAMPLES, len(test))))
        checked = gradients.checked(inversion, inputs, problem.prior.modes)
        validation = errors["validation"]
        means = {n: metrics.overall(one, "avg", 0) for n, one in validation.items()}
        best = iterations.worthwhile(means)[-1]
        answer = problem.prior.on_host(first[problem.counts.index(best)])
        return Recovered(
            test=errors["test"],
            validation=validation,
            gradients=checked.gradients,
            slope_error=checked.slope_error,
            picture=problem.picture(answer),
            pictured=best,
            adaptive=inversion.adaptive,
        )
