"""Advice on a run folder: what to use for a number of solves, and why."""

import math
import os
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from jaxbreak.analysis import flags, performance, regret
from jaxbreak.analysis.ladders import reference_error
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.prices import Prices
from jaxbreak.analysis.results import Analysis
from jaxbreak.core import metrics, task
from jaxbreak.core.errors import InputError, unknown
from jaxbreak.core.metrics import Case
from jaxbreak.report import caveats, numbers, rungs, search, sharing, terminal
from jaxbreak.report.loading import load_line
from jaxbreak.report.numbers import duration, ratio
from jaxbreak.storage import formats
from jaxbreak.storage.manifest import Manifest

_MOST_IN_A_RANGE = 1e15  # beyond it, floats cannot count single solves


@dataclass(frozen=True)
class Advice(terminal.Printed):
    """The cheapest way to solve one problem. Printing it gives the reasoning.

    Attributes:
        problem: The problem's label in its study.
        variant: The problem's variant, or "main".
        method: A rung or, if `budget_s` is not None, a model. For a range of solves it
            is the single method of least regret. It is None if nothing meets a
            deadline here, while something does on another problem.
        budget_s: The model's budget for data and training.
        nrmse: The method's error on the test set.
        total_s: The seconds for its budget and all solves; in a range, the most solves.
        checkpoint: The model's weights, for `load_model`.
        total_price: `total_s` in money, if prices were given.
        regret: The most that the method costs within the range, as a multiple of the
            cheapest method for the number of solves that is really needed.
        switch_after: If it has less regret to start with the solver, the number of
            solves after which to train. Otherwise None, as are the next three.
        switch_method: The model to train then.
        switch_checkpoint: Its weights in this run folder.
        switch_regret: The regret of that plan.
    """

    problem: str
    variant: str
    method: str | None
    budget_s: float | None
    nrmse: float
    total_s: float
    _text: str
    checkpoint: str | None = None
    total_price: float | None = None
    regret: float = 1.0
    switch_after: int | None = None
    switch_method: str | None = None
    switch_checkpoint: str | None = None
    switch_regret: float | None = None

    def __str__(self) -> str:
        return self._text


def advise(
    folder: str | os.PathLike[str],
    solves: float | tuple[float, float],
    error: float,
    *,
    case: Case = "avg",
    deadline_s: float | None = None,
    surrogate_price: float | None = None,
    solver_price: float | None = None,
) -> list[Advice]:
    """The cheapest measured way to solve each problem of a run folder.

    It weighs the tuned ladder and every configuration that was trained. A method counts
    as accurate enough only if its error would be on new samples too.

    Args:
        folder: From a study or from `measure_ladder`, or a bundle of one.
        solves: How many are needed, or the fewest and the most that may be. For such a
            range it gives the method of least regret, and when to stop solving and
            train.
        error: The largest nRMSE that is acceptable.
        case: Whether that bounds the average or the worst test trajectory.
        deadline_s: The time within which 99% of solves must end, with any program's
            start-up. It needs a study of latencies.
        surrogate_price: Of a second of training or inference. With both prices, costs
            are compared in money.
        solver_price: Of a second of the solver, which also makes the training data.

    Returns:
        The advice on each problem.
    """
    fewest, most = _range(solves)
    if not 0 <= error < math.inf:
        raise InputError(f"error should be an nRMSE, such as 0.01, not {error:g}")
    if case not in metrics.CASES:
        raise InputError(unknown("case", case, metrics.CASES))
    if deadline_s is not None and not 0 < deadline_s < math.inf:
        raise InputError(f"deadline should be some seconds, not {deadline_s:g}")
    prices = Prices.given(surrogate_price, solver_price)
    question = _Question(
        fewest, most, error, case, prices, solver_price is not None, deadline_s
    )
    run = formats.opened(Path(folder))
    manifest = run.manifest()
    advisers = [_Adviser(one, question) for one in sharing.analyses(run, "advise on")]
    if all(adviser.too_slow for adviser in advisers):
        reasons = (f"on {one.label} {one.too_slow}" for one in advisers)
        raise InputError(f"deadline: {'; '.join(reasons)}")
    return [adviser.advice(run.path, manifest) for adviser in advisers]


def _range(solves: float | tuple[float, float]) -> tuple[float, float]:
    """Check `solves`, and return its two ends. A range is widened to whole numbers."""
    try:
        ends = np.broadcast_to(np.asarray(solves, dtype=float), 2)
        fewest, most = ends.tolist()
    except (TypeError, ValueError):
        raise InputError(
            "solves should be a number, or the fewest and the most as a pair such as "
            f"(1e3, 1e6), not {solves!r}"
        ) from None
    for count in (fewest, most):
        if not 1 <= count < math.inf:
            raise InputError(f"solves should be at least 1 and finite, not {count:g}")
    if fewest == most:
        return fewest, most
    if not fewest < most <= _MOST_IN_A_RANGE:
        raise InputError(
            "a range of solves should be the fewest and then the most, up to "
            f"{_MOST_IN_A_RANGE:g}, not {fewest:g} and {most:g}"
        )
    return math.floor(fewest), math.ceil(most)


@dataclass(frozen=True)
class _Question:
    fewest: float
    most: float
    error: float
    case: Case
    prices: Prices
    in_money: bool
    deadline_s: float | None = None

    def __str__(self) -> str:
        counts = dict.fromkeys(f"{n:,.0f}" for n in (self.fewest, self.most))
        kind = "an average" if self.case == "avg" else "a worst-case"
        limit = f"{self.error:g}"
        limit += f", each within {duration(self.deadline_s)}" if self.deadline_s else ""
        return f"{' to '.join(counts)} solves at {kind} error of at most {limit}"


class _Adviser:
    """Answers one question about one problem, with costs at the given prices.

    Attributes:
        too_slow: Why it cannot advise, if no accurate method meets the deadline.
    """

    def __init__(self, analysis: Analysis, question: _Question) -> None:
        self._analysis = analysis
        self._question = question
        self._amount = numbers.money if question.in_money else duration
        self._in_seconds = {
            self._waited_for(analysis.priced(method, question.prices), method): method
            for method in analysis.methods(question.case)
        }
        within = analysis.within(question.error, question.case)
        self._accurate = [m for m, own in self._in_seconds.items() if own in within]
        self._named: list[Performance] = []
        self.label, self.too_slow = analysis.label, ""
        if question.deadline_s:
            self._accurate = self._in_time()

    def _waited_for(self, priced: Performance, method: Performance) -> Performance:
        """A method whose 99th percentile includes a program's start-up."""
        if method.p99_s is None:
            return priced
        if method.budget_s is None:
            tuned = self._analysis.ladders["tuned"]
            timings = [tuned.timings[tuned.rungs.index(method.name)]]
        else:
            timings = [run.timing for run in self._analysis.trained.seeds(method)]
        start_up_s = max(timing.start_up_s if timing else 0 for timing in timings)
        return replace(priced, p99_s=method.p99_s + start_up_s)

    def _is_late(self, method: Performance) -> bool:
        return (method.p99_s or 0) > (self._question.deadline_s or math.inf)

    def _in_time(self) -> list[Performance]:
        """The accurate methods that meet the deadline."""
        comparison = self._analysis.comparison
        if not comparison.is_latency:
            raise InputError(
                f"deadline: the costs of {comparison.label} are at throughput; run it "
                'again with cost = "latency" or --cost latency, which retrains nothing'
            )
        fastest = min(self._accurate, key=lambda method: method.p99_s or 0)
        if self._is_late(fastest):
            self.too_slow = (
                "no accurate method is in time; the fastest is "
                f"{self._name(fastest)}, at {duration(fastest.p99_s or 0)}"
            )
        return [method for method in self._accurate if not self._is_late(method)]

    def advice(self, folder: Path, manifest: Manifest) -> Advice:
        question, comparison = self._question, self._analysis.comparison
        heading = f"{comparison.label}: {question}"
        if self.too_slow:
            text = f"{heading}\n  {self.too_slow[0].upper()}{self.too_slow[1:]}."
            names = comparison.problem, comparison.variant
            return Advice(*names, None, None, math.nan, math.inf, text)
        fewest, most = question.fewest, question.most
        chosen, *others = regret.commitments(self._accurate, fewest, most)
        best, deferral = chosen.method, None
        if fewest == most:
            choice = performance.choose(self._accurate, most, question.error)
            best, lines = choice.best, self._for_a_number(choice)
        else:
            deferral = regret.deferral(self._accurate, int(fewest), int(most))
            lines = self._for_a_range(chosen, others, deferral)
        lines += self._passed_over(best)
        solvers = [m for m in self._named if m.budget_s is None and not m.is_baseline]
        if solvers:
            lines += rungs.key(comparison, solvers[0].name)
        if best.checkpoint and (loading := load_line(folder, best.checkpoint)):
            lines.append(f"To load {self._name(best)}: {loading}")
        elif best.budget_s is None and chosen.regret == 1:
            lines += self._to_win(best)
        lines += self._caveats(manifest)
        return Advice(
            problem=comparison.problem,
            variant=comparison.variant,
            method=best.name,
            budget_s=best.budget_s,
            nrmse=best.nrmse,
            total_s=self._in_seconds[best].total_s(most),
            checkpoint=best.checkpoint,
            total_price=best.total_s(most) if question.in_money else None,
            regret=chosen.regret,
            switch_after=deferral.after if deferral else None,
            switch_method=deferral.surrogate.name if deferral else None,
            switch_checkpoint=deferral.surrogate.checkpoint if deferral else None,
            switch_regret=deferral.regret if deferral else None,
            _text="\n  ".join([heading, *lines]),
        )

    def _passed_over(self, best: Performance) -> list[str]:
        """A cheaper method whose test error will do, but which is late or not safe."""
        question = self._question
        near = (m for m in self._in_seconds if m.nrmse <= question.error)
        cheapest = min(near, key=lambda method: method.total_s(question.most))
        if cheapest in self._accurate or cheapest.total_s(
            question.most
        ) >= best.total_s(question.most):
            return []
        if self._is_late(cheapest):
            return [f"Passed over: {self._costs(cheapest)} That misses the deadline."]
        assured = self._analysis.assured_error(
            self._in_seconds[cheapest], question.case
        )
        return [
            f"Passed over: {self._costs(cheapest)} On new samples its error may be "
            f"{numbers.error_beside(assured, question.error)}."
        ]

    def _for_a_number(self, choice: performance.Choice) -> list[str]:
        lines = [f"Cheapest: {self._costs(choice.best)}"]
        if choice.runner_up:
            lines.append(f"Runner-up: {self._costs(choice.runner_up)}")
        else:
            in_time = " in time" if self._question.deadline_s else ""
            lines.append(f"Nothing else is this accurate{in_time}.")
        switches = [
            f"{side} {numbers.solves(at.solves)} solves, {self._name(at.method)} is "
            "cheaper."
            for side, at in (("Below", choice.fewer), ("Above", choice.more))
            if at and at.solves > 1
        ]
        return lines + (
            switches or ["The answer is the same for any number of solves."]
        )

    def _for_a_range(
        self,
        chosen: regret.Commitment,
        others: list[regret.Commitment],
        deferral: regret.Deferral | None,
    ) -> list[str]:
        if chosen.regret == 1:
            return [f"Cheapest throughout: {self._costs(chosen.method)}"]
        lines = []
        is_solver = chosen.method.budget_s is None
        rivals = (o for o in others if (o.method.budget_s is None) != is_solver)
        rival = next(rivals, others[0])  # a deadline may rule out every solver
        other_side = "Best surrogate" if rival.method.budget_s else "Best solver"
        for heading, one in (("Least regret", chosen), (other_side, rival)):
            cheapest = min(self._accurate, key=lambda m: m.total_s(one.worst_at))
            lines.append(
                f"{heading}: {self._costs(one.method)} At worst, for "
                f"{one.worst_at:,.0f} solves, that is {ratio(one.regret)} the cost of "
                f"{self._name(cheapest)}."
            )
        if not deferral:
            return [*lines, "Solving first and training later has no less regret."]
        return [
            *lines,
            f"If you can decide as you go, use {self._name(deferral.solver)} for the "
            f"first {numbers.solves(deferral.after, 3)} solves, and only if more are "
            f"needed train {self._name(deferral.surrogate)}. That costs at most "
            f"{ratio(deferral.regret)} as much as the best choice in hindsight.",
        ]

    def _costs(self, method: Performance) -> str:
        amount, question = self._amount, self._question
        ends = (amount(method.total_s(n)) for n in (question.fewest, question.most))
        total = " to ".join(dict.fromkeys(ends))
        upfront = f"{amount(method.upfront_s)} up front, " if method.budget_s else ""
        each = f"{amount(method.solve_s)} a solve, "
        each += f"99% within {duration(method.p99_s)}, " if method.p99_s else ""
        each += f"test error {numbers.error_beside(method.nrmse, question.error)}"
        return f"{self._name(method)}, {total} in all ({upfront}{each})."

    def _name(self, method: Performance) -> str:
        """Name a method in words, and note it so that the caveats cover its flags."""
        self._named.append(method)
        if method.is_baseline:
            return task.describe(method.name, self._analysis.comparison.given_frames)
        if method.budget_s is None:
            return f"the solver at rung {method.name}"
        trained = (m for m in self._in_seconds if m.budget_s and m != method)
        taken = {name for other in trained for name in self._names(other)}
        *short, full = self._names(method)
        return next((name for name in short if name not in taken), full)

    def _names(self, surrogate: Performance) -> tuple[str, str, str]:
        """Ever fuller names, of which the first that no other has is used."""
        budget = f"with a budget of {duration(surrogate.budget_s or 0)}"
        if surrogate.name in self._analysis.comparison.evidence:
            brief = search.named(surrogate)
            fuller = f"{brief} {budget}"
        else:
            brief = f"{numbers.bracketed(surrogate.name, surrogate.swept)} {budget}"
            fuller = f"{brief} and {numbers.trajectories(surrogate.n_train)}"
        return brief, fuller, numbers.bracketed(fuller, surrogate.checkpoint or "")

    def _to_win(self, rung: Performance) -> list[str]:
        """What a surrogate must achieve: B + N · C_inference < N · C_rung."""
        if rung.is_baseline:
            return ["No surrogate can be cheaper than that."]
        amount, question = self._amount, self._question
        total = rung.total_s(question.most)
        generation_s = self._analysis.comparison.generation.seconds
        trajectory = generation_s * question.prices.solver
        when = f" at {question.most:,.0f} solves" * (question.fewest < question.most)
        lines = [
            f"To win{when}, a surrogate must reach that error, "
            f"{'cost' if question.in_money else 'take'} under {amount(rung.solve_s)} a "
            f"solve, and cost under {amount(total)} for data, training and all solves "
            "together."
        ]
        if bought := math.floor(0.9 * total / trajectory):
            lines.append(
                f"Even at {amount(rung.solve_s / 10)} a solve, a tenth of the "
                f"solver's, that leaves a budget of {amount(0.9 * total)}, the price "
                f"of {numbers.trajectories(bought, 'training')}."
            )
        else:
            lines.append(
                f"One training trajectory costs {amount(trajectory)}, which leaves "
                "next to nothing for that."
            )
        errors = [method.nrmse for method in self._analysis.surrogates(question.case)]
        if errors and min(errors) > question.error:
            lines.append(
                "No trained model is this accurate; the best error is "
                f"{numbers.error_beside(min(errors), question.error)}."
            )
        return lines

    def _caveats(self, manifest: Manifest) -> list[str]:
        comparison, question = self._analysis.comparison, self._question
        raised = self._flags()
        lines = []
        if question.in_money:
            lines.append(
                "Costs are in money. The prices apply to the seconds that were "
                f"measured on {manifest.hardware}; other hardware would take other "
                "times."
            )
            is_declared = comparison.generation.solve.declared
            if is_declared or any("declared" in own for own in raised.values()):
                lines.append(
                    "If the study gave `price` and `local_price`, its declared costs "
                    "are in this machine's seconds already, so give that side this "
                    "machine's price."
                )
        floor = reference_error(comparison, question.case)
        if floor is None:
            lines.append(
                "Errors are measured against the reference, whose own error is "
                "unknown, since there is no finer run to compare it with."
            )
        elif question.error < floor:
            lines.append(
                "Errors are against the reference, which is itself "
                f"{numbers.error(floor)} from a finer run."
            )
        reference = comparison.generation.as_rung
        if reference.end_to_end_s > reference.seconds:
            extra = duration(reference.end_to_end_s - reference.seconds)
            lines.append(
                "A solver's cost is its stepping alone; at the reference, all else "
                f"adds {extra} a solve."
            )
        is_refined = question.case == "avg" and manifest.aims_at(question.error)
        if comparison.searched and not is_refined:
            tuned = self._analysis.ladders["tuned"]
            lines += caveats.on_gap(tuned, question.case, question.error)
        lines += caveats.cautions(comparison, raised)
        return lines + caveats.on_progress(manifest)

    def _flags(self) -> dict[str, set[str]]:
        """The flags of the methods that the advice names, and of the models' verdicts.

        A flag goes by a model's label only if all these configurations of it have it.
        """
        analysis, case = self._analysis, self._question.case
        of_seeds = partial(flags.of_seeds, analysis.comparison)
        named = list(dict.fromkeys(self._named))
        raised: dict[str, set[str]] = defaultdict(set)
        for model in analysis.models:
            own = {
                method: of_seeds(analysis.trained.seeds(self._in_seconds[method]))
                for method in named
                if method.name == model and method.budget_s is not None
            }
            verdict = of_seeds(analysis.headline_runs(model))
            raised[model] = verdict.intersection(*own.values())
            for method in own:
                raised[self._name(method)] |= own[method] - raised[model]
        for method in named:
            if method.budget_s is None:
                if analysis.ladders["tuned"].is_noisy(method.name):
                    raised[self._name(method)].add("noisy")
            elif performance.is_trivial(method, analysis.methods(case)):
                raised[self._name(method)].add("trivial")
        return raised
