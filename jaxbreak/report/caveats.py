"""What is missing from a study, or makes its numbers mean less than they seem to."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from jaxbreak.analysis import allocation
from jaxbreak.analysis.flags import FLAGS
from jaxbreak.analysis.ladders import MeasuredLadder
from jaxbreak.core.measurement import Training
from jaxbreak.core.metrics import Case
from jaxbreak.core.scoring import POOLED, WORST_CHANNEL
from jaxbreak.report import numbers
from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.manifest import Manifest

#: Warn if the cost of existing data leaves a run fewer seconds of training than this.
LEAST_TRAINING_S = 1
MORE_TRAINING = "raise the budget above the cost of all samples, or lower data_shares"

_WIDE_GAP = 1.3  # refinement narrows a gap in cost to 1.2, and timings scatter
_NAMED_CAUSES = 3
_NAMED_RUNGS = 6  # for each cause


def warnings(manifest: Manifest, comparisons: Sequence[Comparison]) -> list[str]:
    """Whatever is missing from a study, or makes its numbers mean less."""
    notes = on_progress(manifest)
    if manifest.failures:
        notes += other_failures(manifest, comparisons)
        notes += [
            f"Failed on {one.label}: {_by_cause(one.failed_rungs)}."
            for one in comparisons
            if one.failed_rungs
        ]
        notes.append(
            "These results lack what failed and all that builds on it; mend the cause, "
            "and run again."
        )
    notes += on_conditions(manifest)
    for comparison in comparisons:
        label = comparison.label
        if comparison.failed_rungs:
            notes.append(f"A rung of {label} is missing, so its N* may be too small.")
        untrained = [model for model, runs in comparison.runs.items() if not runs]
        notes += [f"{model} has no finished run on {label}." for model in untrained]
        if caveat := comparison.facts.get("caveat"):
            notes.append(f"{comparison.problem}: {caveat}.")
        notes += on_cost(comparison)
        notes += on_error(comparison) + on_training(comparison) + on_stalls(comparison)
        notes += on_drift(comparison) if manifest.finished else []
    return list(dict.fromkeys(notes))


def on_conditions(manifest: Manifest) -> list[str]:
    """Warn of a machine or a scale that weakens all of a study's numbers."""
    notes = []
    if manifest.hardware.is_shared:
        notes.append("Other jobs may have shared the node, and slowed these timings.")
    if manifest.scale == "smoke":
        notes.append(
            "The smoke scale only exercises the plumbing, so these numbers mean little."
        )
    return notes


def on_progress(manifest: Manifest) -> list[str]:
    """That a study is unfinished, and whether whole tables are missing for that."""
    sentence = "This study is unfinished; run it again to continue."
    tables = [manifest.study, *manifest.study.get("problems", ())]
    if any(table.get("inverse") for table in tables):
        sentence += " A problem's inversions appear only once all of them are timed."
    return [] if manifest.finished else [sentence]


def is_drift_unknown(comparison: Comparison) -> bool:
    """Whether a race was timed, but no method in it twice."""
    timings = [run.timing for runs in comparison.runs.values() for run in runs]
    timings += [comparison.generation.solve] if timings else []
    return not (comparison.repeats or all(timing.declared for timing in timings))


def on_drift(comparison: Comparison) -> list[str]:
    sentence = (
        f"No method of {comparison.label} was timed twice, so its intervals leave out "
        "any drift in the machine's speed."
    )
    return [sentence] * is_drift_unknown(comparison)


def on_training(comparison: Comparison) -> list[str]:
    """Warn if declared data took almost a whole budget, which is easy to overlook."""
    if not comparison.generation.solve.declared:
        return []
    longest_s = {
        model: max(run.training.train_s for run in runs)
        for model, runs in comparison.runs.items()
        if runs and not runs[0].training.external
    }
    return [
        f"{model} trained for only {seconds:.2g} s on {comparison.label}; "
        f"{MORE_TRAINING}."
        for model, seconds in longest_s.items()
        if seconds < LEAST_TRAINING_S
    ]


def is_stalled(training: Training) -> bool:
    """Whether steps took less than half of its time."""
    return training.idle_s > max(LEAST_TRAINING_S, training.train_s / 2)


def on_stalls(comparison: Comparison) -> list[str]:
    return [
        f"{model} lost {numbers.duration(training.idle_s)} of its "
        f"{numbers.duration(training.train_s)} of training on {comparison.label} to "
        "preparation or a busy machine, so its error may be too large."
        for model, runs in comparison.runs.items()
        for training in (run.training for run in runs)
        if is_stalled(training)
    ]


def on_divergence(comparison: Comparison) -> list[str]:
    """Say why a rung that solved the test set is nobody's match."""
    runs = [run for own in comparison.runs.values() for run in own]
    sources = {run.training.form.get("train_on") for run in runs}
    stand = " Models that were trained on its earlier samples keep their results."
    return [
        f"Rung {name} diverged on training sample {sample}, so it was withdrawn, and "
        "only other rungs are matched or advised." + stand * (name in sources)
        for name, sample in comparison.diverged_rungs.items()
    ]


def on_ladder(comparison: Comparison) -> list[str]:
    """What a ladder leaves out, and why a cheaper solver than its own may exist."""
    sentences = on_divergence(comparison)
    if failed := comparison.failed_rungs:
        rungs = "A rung" if len(failed) == 1 else "Rungs"
        named = _by_cause(failed, _NAMED_CAUSES)
        sentences.append(f"{rungs} failed, so a cheaper solver may exist: {named}.")
    has_solver = any(r.timing and not r.timing.declared for r in comparison.rungs)
    if comparison.generation.solve.declared and not has_solver:
        sentences.append(
            "Only the rungs that came with the data were compared, so a cheaper solver "
            "may exist."
            if comparison.rungs or comparison.failed_rungs
            else "The data came without `rungs`, so a finite N* is a lower bound: any "
            "cheaper solver that is accurate enough would raise it."
        )
    elif not comparison.searched:
        sentences.append(
            "The solver's settings were not searched, since it offers none beyond its "
            "`fidelities`; give it `ranges` or `tuned`."
        )
    return sentences


def on_gap(ladder: MeasuredLadder, case: Case, error: float) -> list[str]:
    """Warn if the cheapest rung within an error may be far from the cheapest setting.

    A study refines its ladder only at the errors of its surrogates and at its target.
    """
    methods = ladder.performances(case)
    match = min((m for m in methods if m.nrmse <= error), key=lambda m: m.solve_s)
    if match.is_baseline:
        return []
    if (gap := ladder.gap_below(match, case)) is None:
        lowest = f"No rung cheaper than {match.name} was tried, and one may suffice."
        return [] if ladder.searched_below else [lowest]
    if gap <= _WIDE_GAP:
        return []
    return [
        f"The ladder is coarse at this error: the next rung below {match.name} is "
        f"{numbers.ratio(gap)} faster, and a setting between them may suffice. A "
        "study's `target_error` refines the ladder at that average error."
    ]


def cautions(comparison: Comparison, flags: Mapping[str, Collection[str]]) -> list[str]:
    """Sentences that must go wherever a problem's results go.

    Args:
        flags: The flags of the results, by model.
    """
    sentences = on_flags(flags)
    if caveat := comparison.facts.get("caveat"):
        sentences.append(f"Note that {caveat}.")
    sentences += on_seeds(comparison) if flags else []
    return (
        sentences + on_cost(comparison) + on_error(comparison) + on_ladder(comparison)
    )


def on_seeds(comparison: Comparison) -> list[str]:
    """Say which models' results rest on a single training run."""
    lone = [
        model
        for model, runs in comparison.runs.items()
        for seeds in allocation.configurations(runs)
        if len(seeds) == 1 and not seeds[0].training.external
    ]
    if not lone:
        return []
    return [
        f"Results of {numbers.listed(dict.fromkeys(lone))} rest on one training seed; "
        "intervals leave out the luck of training."
    ]


def on_cost(comparison: Comparison) -> list[str]:
    """Say that costs are latencies, if they are."""
    sentence = (
        f"Costs on {comparison.label} are latencies: one solve alone, at the median."
    )
    if comparison.generation.solve.declared:
        sentence += (
            " Each declared `cost_s` is taken for both a median and a 99th percentile, "
            "so it should be the time of one run alone."
        )
    return [sentence] * comparison.is_latency


def on_error(comparison: Comparison) -> list[str]:
    """Name the error metric, if the study chose one other than nRMSE."""
    if comparison.error == POOLED:
        return []
    if comparison.error == WORST_CHANNEL:
        return [f"Each nRMSE on {comparison.label} is that of the worst channel."]
    return [
        f"Every error on {comparison.label} is {comparison.error}, also where a table "
        "or figure is labelled nRMSE."
    ]


def on_flags(flags: Mapping[str, Collection[str]]) -> list[str]:
    """The results' flags as sentences, for outputs with no table cell to show them."""
    sentences = []
    for name, flag in FLAGS.items():
        methods = [method for method, raised in flags.items() if name in raised]
        if methods and flag.caution:
            sentences.append(flag.caution.format(numbers.listed(methods)))
    return sentences


def other_failures(manifest: Manifest, comparisons: Sequence[Comparison]) -> list[str]:
    """The jobs that failed, except for rungs, which are reported with their ladder."""
    of_rungs = [
        (f" {one.label}: ", f" rung {name}: {cause}")
        for one in comparisons
        for name, cause in one.failed_rungs.items()
    ]
    return [
        failure
        for failure in manifest.failures
        if not any(label in failure and end in failure for label, end in of_rungs)
    ]


def _by_cause(failed: Mapping[str, str], most: int | None = None) -> str:
    """List failed rungs, grouped by the reason. At most `most` reasons are named."""
    groups: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    keys: dict[str, tuple[str, ...]] = {}
    for name, cause in failed.items():
        line = first_line(cause)
        # Two causes are alike if only the rung's own name tells them apart.
        around = re.split(rf"(?<![\w.]){re.escape(name)}(?![\w.])", line, maxsplit=1)
        key = keys.setdefault(line, tuple(around))
        groups[key][name] = line
    named, unnamed = [], len(failed)
    for group in list(groups.values())[:most]:
        names = list(group)
        cause = group[names[0]]
        listed = ", ".join(names[:_NAMED_RUNGS])
        if names[_NAMED_RUNGS:]:
            listed += f" and {len(names) - _NAMED_RUNGS} more"
        named.append(f"{listed} ({cause})" if cause else listed)
        unnamed -= len(names)
    if unnamed:
        named.append(f"and {unnamed} more, for other reasons")
    return "; ".join(named)


def first_line(cause: str) -> str:
    return cause.strip().partition("\n")[0].rstrip(":")
