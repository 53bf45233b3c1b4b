"""What a study prints: its verdicts, and the cautions that bear on them.

It is meant to fit one screen. The page and the CSV files have everything else.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxbreak.analysis import performance
from jaxbreak.analysis.flags import FLAGS, Effect
from jaxbreak.analysis.inversions import InverseAnalysis
from jaxbreak.analysis.ladders import reference_error
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core import task
from jaxbreak.core.scoring import POOLED
from jaxbreak.report import (
    caveats,
    cells,
    channels,
    inversions,
    numbers,
    rungs,
    tables,
    terminal,
    verdicts,
)
from jaxbreak.report.tables import Table
from jaxbreak.storage.manifest import Manifest

_NAMED_FAILURES = 3
_HEADER = ("Problem", "Model", "Budget", "Error", "Speed-up", "Verdict")
_AGAINST = "against the fastest solver that is as accurate, with 90% intervals"
_TITLES = {"throughput": f"Throughput {_AGAINST}", "latency": f"Latency {_AGAINST}"}
_ONE_SEED = "Results of {} rest on one training seed; intervals leave out its luck."
_STALLED = "Training stalled for {}, so the error may be too large."
_LOWER_BOUND = f"For {{}}, {FLAGS['coarsest_rung']}."


class _Verdict(NamedTuple):
    """A result on the tuned ladder, with the analysis of its forward problem."""

    analysis: Analysis
    result: Result
    flags: Sequence[str]


def text(
    manifest: Manifest,
    analyses: Sequence[Analysis],
    inverse: Sequence[InverseAnalysis],
    page: Path,
    checks: Sequence[str] = (),
) -> terminal.Text:
    forward = [
        _Verdict(one, result, result.flags)
        for one in analyses
        for _, result in map(one.headline, one.models)
    ]
    shown = [tables.rungs(one) for one in analyses if not one.models]
    if forward:
        shown += _verdict_tables(forward)
    cautions = [
        *_on_targets(manifest, analyses),
        *_on_configurations(forward),
        *_on_study(manifest, analyses),
        *_on_problems(manifest, analyses),
    ]
    of_forward, of_inverse, shared = [*_on_verdicts(forward)], list[str](), set[str]()
    for analysis in inverse:
        own = [
            _Verdict(analysis.forward, one.inverse, one.flags)
            for model in analysis.inverse.models
            for one in inversions.headlines(analysis, model)
        ]
        title = f"Inverting {analysis.label}"
        title += ", by latency" * analysis.forward.comparison.is_latency
        rows = [_row(one, "inversions") for one in own]
        races = Table(title, _HEADER, rows)
        shown.append(races if own else inversions.methods(analysis))
        of_inverse += inversions.warnings(analysis)
        of_own = [*_on_verdicts(own)]
        of_inverse += [f"{title}: {s}" for s in of_own if s not in of_forward]
        shared.update(of_own)
    for caution in of_forward:
        is_forward_only = bool(inverse) and caution not in shared
        cautions.append("Forward solves: " * is_forward_only + caution)
    return terminal.Text(shown, cautions + of_inverse, [*checks, f"Report: {page}"])


def _verdict_tables(forward: Sequence[_Verdict]) -> Iterator[Table]:
    """A table for each kind of cost. That of latencies shows both sides'."""
    for cost, title in _TITLES.items():
        if not (own := [one for one in forward if one.result.cost_kind == cost]):
            continue
        rows = [_row(one) for one in own]
        for row, (_, result, _) in zip(rows, own, strict=True):
            if result.rung_p99_s and result.inference_p99_s and result.rung_s:
                model = numbers.cost(result.inference_s, result.inference_p99_s)
                solver = numbers.cost(result.rung_s, result.rung_p99_s)
                row[-1] += f"\nmodel {model}\nsolver {solver}"
        yield Table(title, _HEADER, rows)


def _row(verdict: _Verdict, unit: str = "solves") -> list[str]:
    analysis, result, _ = verdict
    is_forward = unit == "solves"
    speed_up = "≤" * result.is_lower_bound + cells.speed_up(result)
    return [
        analysis.label,
        verdicts.name(analysis, result) if is_forward else result.model,
        _budget(result),
        numbers.error(result.nrmse),
        speed_up if result.speed_up and not result.is_void else "–",
        _outcome(verdict, unit),
    ]


def _budget(result: Result) -> str:
    """N* rests on what was spent, which for a fit may be a small part of its budget."""
    is_left = result.spent_s < result.budget_s / 2
    spent = f"{numbers.duration(result.spent_s)} spent" if is_left else ""
    return numbers.bracketed(numbers.duration(result.budget_s), spent, "\n")


def _outcome(verdict: _Verdict, unit: str) -> str:
    analysis, result, flags = verdict
    if "diverged" in flags:
        return "never pays off: it diverges"
    if "trivial" in flags:
        free = task.describe(result.rung, analysis.comparison.given_frames)
        return f"never pays off: no better than {free}"
    if not result.rung_s:
        return "no race: no rung beats a free baseline"
    if math.isinf(result.n_star):
        outcome = f"never pays off: {cells.slowdown(result)} slower"
        if math.isfinite(result.n_star_low):
            outcome += f"\n(perhaps from {numbers.solves(result.n_star_low)} {unit})"
        return outcome
    count, interval = cells.n_star_and_interval(result)
    bound = "≥" * result.is_lower_bound
    outcome = f"{verdicts.pays(result)} after {bound}{count} {unit}"
    return numbers.bracketed(outcome, interval, "\n")


def _on_targets(manifest: Manifest, analyses: Sequence[Analysis]) -> Iterator[str]:
    """The adviser's answer at a `target_error`, where a cheaper rung may do."""
    for analysis in (one for one in analyses if one.models):
        if not (error := manifest.target_error(analysis.comparison.problem)):
            continue
        choice = performance.choose(analysis.within(error, "avg"), 1, error)
        outcome = "no surrogate pays off"
        if choice.best.budget_s is not None:
            outcome = f"{choice.best.name} pays off at once"
        elif first := choice.more:
            count = numbers.solves(first.solves)
            outcome = (
                f"{first.method.name} is the first to pay off, after {count} solves"
            )
        yield f"At the target error of {error:g} on {analysis.label}, {outcome}."


def _on_configurations(shown: Sequence[_Verdict]) -> Iterator[str]:
    """Name each configuration that is not its budget's row of `results.csv`."""
    for analysis, result, _ in shown:
        if result not in analysis.results:
            yield (
                f"On {analysis.label}, {verdicts.name(analysis, result)} has "
                f"{verdicts.settings(result)}; see verdicts.csv."
            )


def _on_study(manifest: Manifest, analyses: Sequence[Analysis]) -> Iterator[str]:
    yield from caveats.on_progress(manifest)
    failures = caveats.other_failures(manifest, [one.comparison for one in analyses])
    yield from map(caveats.first_line, failures[:_NAMED_FAILURES])
    if more := len(failures[_NAMED_FAILURES:]):
        yield f"The report lists {numbers.counted(more, 'more failure')}."
    if manifest.failures:
        yield "These results lack what failed; mend the cause, and run again."
    yield from caveats.on_conditions(manifest)


def _on_problems(manifest: Manifest, analyses: Sequence[Analysis]) -> Iterator[str]:
    """Each sentence once, after the names of its problems unless it holds for all."""
    labels = defaultdict(list)
    for analysis in analyses:
        for sentence in _on_problem(analysis, manifest.finished):
            labels[sentence].append(analysis.label)
    for sentence, own in labels.items():
        is_general = len(own) == len(analyses)
        yield sentence if is_general else f"{', '.join(own)}: {sentence}"


def _on_problem(analysis: Analysis, finished: bool) -> Iterator[str]:
    comparison = analysis.comparison
    for model, runs in comparison.runs.items():
        if not runs:
            yield f"{model} has no finished run."
    yield from caveats.on_ladder(comparison)
    yield from caveats.on_training(comparison)
    if caveat := comparison.facts.get("caveat"):
        yield f"Note that {caveat}."
    if comparison.error != POOLED:
        yield f"The error is {comparison.error}, not the pooled nRMSE."
    if finished and caveats.is_drift_unknown(comparison):
        yield (
            "Nothing was timed twice, as no two methods could take turns, so intervals "
            "leave out any drift in speed. A run in a new folder would show it."
        )
    for model in analysis.models:
        if hidden := channels.hidden(analysis, model):
            remedy = 'Try error = "worst_channel".'
            yield f"The nRMSE of {model} hides an error of {hidden}. {remedy}"
    if not analysis.models:
        yield from rungs.key(comparison, comparison.reference.name)
        if (floor := reference_error(comparison, "avg")) is not None:
            yield (
                "Errors are against the reference, which is itself "
                f"{numbers.error(floor)} from a finer run."
            )


def _on_verdicts(shown: Sequence[_Verdict]) -> Iterator[str]:
    """Each caution once, with the models that it is about."""
    about = defaultdict(list)
    for verdict in shown:
        for caution in _cautions(verdict):
            about[caution].append(verdict)
    for caution, own in about.items():
        yield caution.format(_whom(own, shown))


def _cautions(verdict: _Verdict) -> Iterator[str]:
    analysis, result, flags = verdict
    for flag in (FLAGS[name] for name in flags):
        if flag.caution and flag.effect is not Effect.VOID:  # the row says that
            yield flag.caution
    if result.is_lower_bound and math.isfinite(result.n_star) and not result.is_void:
        yield _LOWER_BOUND
    if result.has_one_seed:
        yield _ONE_SEED
    runs = analysis.comparison.runs[result.model]
    trainings = [one.training for one in runs]
    if any(caveats.is_stalled(t) for t in trainings if t.budget_s == result.budget_s):
        yield _STALLED


def _whom(some: Sequence[_Verdict], shown: Sequence[_Verdict]) -> str:
    """Name these models, and their problems unless it is all of theirs."""
    own, every = _problems(some), _problems(shown)
    if own == every and len(every) > 1:
        return "all models"
    names = [
        model if labels == every[model] else f"{model} on {', '.join(labels)}"
        for model, labels in own.items()
    ]
    return numbers.listed(names) if names == [*own] else ", and ".join(names)


def _problems(shown: Sequence[_Verdict]) -> dict[str, list[str]]:
    """The labels of each model's problems."""
    labels = defaultdict(list)
    for model, label in dict.fromkeys(
        (v.result.model, v.analysis.label) for v in shown
    ):
        labels[model].append(label)
    return labels
