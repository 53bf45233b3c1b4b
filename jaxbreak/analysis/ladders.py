"""The two ladders of a race. They share each rung's one measurement."""

from dataclasses import dataclass

import numpy as np

from jaxbreak.analysis.breakeven import PERSISTENCE
from jaxbreak.core import metrics
from jaxbreak.core.metrics import Case
from jaxbreak.storage.records import Race, Timing


@dataclass(frozen=True)
class Ladder:
    name: str
    rungs: list[str]
    errors: np.ndarray  # (rung, trajectory)
    timings: list[Timing | None]  # None for repeating frame 0, which is free
    # The cheapest solver, unless a cheaper one was tried and failed.
    coarsest: str | None

    @property
    def costs(self) -> np.ndarray:
        return np.array([timing.seconds if timing else 0.0 for timing in self.timings])

    def front(self, case: Case) -> list[int]:
        """The Pareto front, cheapest first: the rungs that are more accurate than every
        cheaper one.
        """
        errors = metrics.summarise(self.errors, case)
        order = np.lexsort((errors, self.costs))
        best_before = np.minimum.accumulate(np.r_[np.inf, errors[order]])[:-1]
        return order[errors[order] < best_before].tolist()


def ladders(race: Race) -> list[Ladder]:
    """`paper` and `tuned`.

    Both have the reference; `tuned` also has the `paper` rungs and repeating frame 0.
    """
    persistence = metrics.per_trajectory(
        race.calibration.persistence, race.given_frames
    )
    measured: dict[str, tuple[np.ndarray, Timing | None]] = {
        PERSISTENCE: (persistence, None),
        race.calibration.reference: (np.zeros_like(persistence), race.generation.solve),
    }
    for rung in race.rungs:
        measured[rung.name] = (
            metrics.per_trajectory(rung.errors, race.given_frames),
            rung.timing,
        )

    def ladder(name: str, planned: list[str]) -> Ladder:
        rungs = [rung for rung in planned if rung in measured]  # a job may have failed
        errors, timings = zip(*(measured[rung] for rung in rungs), strict=True)
        _, cheapest = min(
            (timing.seconds, rung)
            for rung, timing in zip(rungs, timings, strict=True)
            if timing
        )
        work = {
            s.rung: s.work for s in race.search.screened if s.work and name == "tuned"
        }
        undercut = any(other < work.get(cheapest, 0) for other in work.values())
        return Ladder(
            name, rungs, np.stack(errors), list(timings), None if undercut else cheapest
        )

    paper = [*race.search.paper, race.calibration.reference]
    return [
        ladder("paper", paper),
        ladder("tuned", list(dict.fromkeys([PERSISTENCE, *race.search.tuned, *paper]))),
    ]


def reference_error(race: Race, case: Case) -> float | None:
    """The reference's distance from a refined run of itself, if the problem has one."""
    refined = race.calibration.refined
    return (
        None
        if refined is None
        else float(
            metrics.summarise(metrics.per_trajectory(refined, race.given_frames), case)
        )
    )


def persistence_error(race: Race, case: Case) -> float:
    """The error of repeating frame 0."""
    return float(
        metrics.summarise(
            metrics.per_trajectory(race.calibration.persistence, race.given_frames),
            case,
        )
    )
