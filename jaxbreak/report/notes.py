"""What a reader must be told beside the numbers."""

from collections.abc import Sequence

from jaxbreak.analysis.ladders import reference_error
from jaxbreak.analysis.results import FLAGS
from jaxbreak.report import numbers, words
from jaxbreak.report.scored import Scored
from jaxbreak.storage.manifest import Manifest
from jaxbreak.storage.records import Race


def warnings(manifest: Manifest, races: Sequence[Race]) -> list[str]:
    """Whatever is missing from a study, or makes its numbers mean less."""
    notes = (
        []
        if manifest.finished
        else ["This study is unfinished; run it again to continue."]
    )
    if manifest.failures:
        notes += [
            *manifest.failures,
            (
                "These results lack those jobs and all that builds on them; run again "
                "to retry."
            ),
        ]
    notes += [
        f"A rung of {race.label} is missing, so its N* may be too small."
        for race in races
        if {*race.search.paper, *race.search.tuned} - {rung.name for rung in race.rungs}
    ]
    if manifest.scale == "smoke":
        notes.append(
            "The smoke scale only exercises the plumbing, so these numbers mean little."
        )
    notes += [
        f"{m} has no finished run on {race.label}."
        for race in races
        for m, runs in race.runs.items()
        if not runs
    ]
    notes += dict.fromkeys(
        f"{race.problem}: {race.facts['caveat']}."
        for race in races
        if "caveat" in race.facts
    )
    return notes


def references(races: Sequence[Race]) -> list[str]:
    """How far to trust a bare ladder's errors.

    A surrogate's result has a flag for this.
    """
    return [
        (
            f"{race.label}: errors are against the reference, which is itself "
            f"{numbers.error(floor)} from a finer run."
        )
        for race in races
        if not race.runs and (floor := reference_error(race, "avg")) is not None
    ]


def legend(scored: Sequence[Scored]) -> list[str]:
    """The flags and marks that these results carry, and how their models began."""
    rows = [row for s in scored for row in s.results]
    lines = [
        f"{flag}: {meaning}."
        for flag, meaning in FLAGS.items()
        if any(flag in row.flags for row in rows)
    ]
    if any(row.allocation == "power_law" for row in rows):
        lines.insert(
            0,
            (
                "†: the amount of data was predicted by the power law; the model was "
                "really trained."
            ),
        )
    if any(row.n_star_end_to_end is not None for row in rows):
        lines.append(
            "end to end: N* if the solver also pays for start-up, meshing and "
            "sampling in every run."
        )
    lines += _reduced_precision(scored)
    return lines + [
        f"{model} on {s.race.label}: {words.pretraining(runs[0].pretraining)}."
        for s in scored
        for model, runs in s.race.runs.items()
        if runs[0].pretraining and runs[0].pretraining.checkpoint
    ]


def _reduced_precision(scored: Sequence[Scored]) -> list[str]:
    rows = [
        (s.race.label, row)
        for s in scored
        for row in s.results
        if row.precision != "float32"
    ]
    lines = (
        f"{r.model} on {label} at {r.budget_s:g} s: products in {r.precision}."
        for label, r in rows
    )
    return list(dict.fromkeys(lines))
