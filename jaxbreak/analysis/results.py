"""N* for every model, budget, ladder and case of a race, with its interval and
flags.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxbreak.analysis.allocation import optima, swept
from jaxbreak.analysis.breakeven import breakeven, match
from jaxbreak.analysis.interval import Contender, drift, interval
from jaxbreak.analysis.ladders import (
    Ladder,
    ladders,
    persistence_error,
    reference_error,
)
from jaxbreak.core import metrics
from jaxbreak.core.errors import InputError
from jaxbreak.core.metrics import Case
from jaxbreak.storage.records import Race, Run

FLAGS = {
    "diverged": "the surrogate's error is infinite",
    "trivial": "the surrogate is no better than repeating frame 0",
    "coarsest_rung": (
        "no cheaper rung was measured and one may exist, so N* is a lower bound"
    ),
    "below_reference_error": (
        "the error is smaller than the reference's distance from a refined run of "
        "itself"
    ),
    "noisy": (
        "a timing behind this N* scattered widely, twice, or had to share its core"
    ),
    "from_scratch": "a foundation model that was trained from random weights",
}


@dataclass(frozen=True)
class Result:
    """A row of `results.csv`."""

    problem: str
    variant: str
    model: str
    budget_s: float
    spent_s: float
    n_train: int
    data_percent: float
    ladder: str
    case: Case
    nrmse: float
    inference_s: float
    rung: str | None
    rung_s: float | None
    n_star: float
    n_star_low: float
    n_star_high: float
    flags: tuple[str, ...]
    nrmse_frame_0: float
    allocation: str
    swept: str
    seeds: int
    checkpoint: str
    n_star_end_to_end: float | None
    precision: str


def results(race: Race) -> list[Result]:
    _check_hardware(race)
    both = ladders(race)
    rows = []
    for model, runs in race.runs.items():
        best = {case: optima(runs, case, race.given_frames) for case in metrics.CASES}
        rows += [
            _result(race, model, best[case][budget], ladder, case)
            for budget in best["avg"]
            for ladder in both
            for case in metrics.CASES
        ]
    return rows


def _result(
    race: Race, model: str, seeds: Sequence[Run], ladder: Ladder, case: Case
) -> Result:
    contender = Contender(
        spent_s=np.array([run.spent_s for run in seeds]),
        errors=np.stack(
            [metrics.per_trajectory(run.test, race.given_frames) for run in seeds]
        ),
        timings=[run.inference for run in seeds],
        given_s=race.generation.solve.seconds
        * (race.given_frames - 1)
        / race.layout.frames,
    )
    error, spent_s = contender.error(case), float(contender.spent_s.mean())
    trivial = persistence_error(race, case)
    index = int(match(error, metrics.summarise(ladder.errors, case), ladder.costs))
    diverged = math.isinf(error)
    timings = [*contender.timings, ladder.timings[index], race.generation.solve]
    raised = {
        "diverged": diverged,
        "trivial": trivial <= error < math.inf,
        "coarsest_rung": not diverged and ladder.rungs[index] == ladder.coarsest,
        "below_reference_error": error < (reference_error(race, case) or 0),
        "noisy": any(timing.noisy for timing in timings if timing)
        or any(run.noisy_data for run in seeds),
        "from_scratch": any(
            run.pretraining and run.pretraining.checkpoint is None for run in seeds
        ),
    }
    low, high = interval(contender, ladder, case, drift(race))
    first = seeds[0]
    return Result(
        problem=race.problem,
        variant=race.variant,
        model=model,
        budget_s=first.budget_s,
        spent_s=spent_s,
        n_train=first.n_train,
        data_percent=100 * first.data_s / first.budget_s,
        ladder=ladder.name,
        case=case,
        nrmse=error,
        inference_s=contender.inference_s,
        rung=None if diverged else ladder.rungs[index],
        rung_s=None if diverged else float(ladder.costs[index]),
        n_star=math.inf
        if diverged
        else breakeven(spent_s, contender.inference_s, ladder.costs[index]),
        n_star_low=low,
        n_star_high=high,
        flags=tuple(flag for flag in FLAGS if raised[flag]),
        nrmse_frame_0=trivial,
        allocation="power_law" if first.data_share is None else "swept",
        swept=", ".join(
            f"{name}={value}" for name, value in swept(first, race.runs[model]).items()
        ),
        seeds=len(seeds),
        checkpoint=first.checkpoint,
        n_star_end_to_end=_end_to_end(race, seeds, contender, ladder, case),
        precision=first.inference.precision,
    )


def _end_to_end(
    race: Race, seeds: Sequence[Run], contender: Contender, ladder: Ladder, case: Case
) -> float | None:
    """N* if an external solver also pays for what recurs with every trajectory, in the
    data and in the match alike.
    """
    reference, error = race.generation.solve, contender.error(case)
    if not reference.end_to_end:
        return None
    if math.isinf(error):
        return math.inf
    overhead_s = reference.end_to_end_s - reference.seconds
    spent_s = contender.spent_s.mean() + seeds[0].n_train * overhead_s
    costs = np.array(
        [timing.end_to_end_s if timing else 0.0 for timing in ladder.timings]
    )
    matched = match(error, metrics.summarise(ladder.errors, case), costs)
    return breakeven(
        spent_s,
        contender.inference_s + overhead_s * (race.given_frames > 1),
        costs[matched],
    )


def _check_hardware(race: Race) -> None:
    timings = [race.generation.solve, *(rung.timing for rung in race.rungs)]
    timings += [run.inference for runs in race.runs.values() for run in runs]
    if len(machines := {str(timing.hardware) for timing in timings}) > 1:
        raise InputError(
            f"{race.label} mixes timings from {' and '.join(sorted(machines))}; run "
            "it on one of them"
        )
