"""Which of the screened candidates may be worth measuring, given the measured rungs."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from jaxbreak.core.metrics import Case
from jaxbreak.solvers.ladder import Rung
from jaxbreak.storage.records import Screened


@dataclass(frozen=True)
class Screenings:
    """The errors that screening has found, by the candidate's name.

    Attributes:
        tried: The rungs that have been measured, or have failed.
        first: On a few trajectories.
        whole: On the whole test set.
        unsure: The candidates that can yet be screened on all of it, and quickly.
        slack: The factor by which a few trajectories may misjudge an error.
        wide_slack: The same for an unsure candidate, since little is lost by it.
    """

    tried: Collection[str]
    first: Mapping[str, Screened]
    whole: Mapping[str, Screened]
    unsure: Collection[str]
    slack: float = 1.02
    wide_slack: float = 1.1

    def untried(self, least: float, most: float) -> list[str]:
        """Those whose work lies between these, from the least work upwards."""
        work = {n: s.work or 0 for n, s in self.first.items() if n not in self.tried}
        return sorted((n for n in work if least < work[n] < most), key=work.__getitem__)

    def to_settle(self, queues: Iterable[Sequence[Rung]]) -> tuple[Rung, ...]:
        """The unsure candidates at the head of each queue, in order of their names."""
        heads = (takewhile(lambda rung: rung.name in self.unsure, q) for q in queues)
        by_name = {rung.name: rung for head in heads for rung in head}
        return tuple(by_name[name] for name in sorted(by_name))

    def may_reach(
        self, error: float, case: Case, work: float, measured: Mapping[str, float]
    ) -> list[str]:
        """The untried candidates of less work whose error may be as small as this.

        Args:
            measured: Some rungs' errors on the test set, which show how much easier or
                harder the first trajectories are.
        """
        first = {name: getattr(s, f"nrmse_{case}") for name, s in self.first.items()}
        ratios = [
            true / first[name]
            for name, true in measured.items()
            if 0 < first.get(name, 0) < 1 and math.isfinite(true)
        ]
        bias = float(np.median(ratios or [1]))

        def least_error(name: str) -> float:
            if name in self.whole:
                return getattr(self.whole[name], f"nrmse_{case}")
            slack = self.wide_slack if name in self.unsure else self.slack
            return bias * first[name] / slack

        return [name for name in self.untried(0, work) if least_error(name) <= error]


def by_grid(hopeful: Iterable[Rung], accurate: Sequence[Rung]) -> list[list[Rung]]:
    """For each grid, the hopeful rungs of less work than any accurate one there."""
    queues: dict[int | None, list[Rung]] = {}
    for rung in lighter(hopeful, accurate):
        queues.setdefault(rung.grid, []).append(rung)
    return list(queues.values())


def lighter(hopeful: Iterable[Rung], accurate: Sequence[Rung]) -> list[Rung]:
    """The hopeful rungs of less work than any accurate one on the same grid."""
    return [
        rung
        for rung in hopeful
        if all(_work(rung) < _work(one) for one in accurate if one.grid == rung.grid)
    ]


def without_near_twins(rungs: Collection[Rung], step: float) -> list[Rung]:
    """Drop those within `step` of a cheaper one's work, since that may well serve."""
    kept = [rung for rung in rungs if not rung.work]
    least = 0.0
    for rung in sorted((r for r in rungs if r.work), key=_work):
        if _work(rung) > step * least:
            kept.append(rung)
            least = _work(rung)
    return kept


def _work(rung: Rung) -> float:
    return rung.work or 0
