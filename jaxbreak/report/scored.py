"""A race with its results, and the selections from them that the figures share."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxbreak.analysis.allocation import optima
from jaxbreak.analysis.results import Result
from jaxbreak.core.metrics import Case
from jaxbreak.storage.records import Race, Run


@dataclass(frozen=True)
class Scored:
    """Every model of `race` has at least one run."""

    race: Race
    results: Sequence[Result]

    def curve(self, model: str, ladder: str, case: Case) -> list[Result]:
        """A result for each budget, smallest first."""
        return [
            r
            for r in self.results
            if (r.model, r.ladder, r.case) == (model, ladder, case)
        ]

    def final(self, model: str, ladder: str, case: Case) -> Result:
        return self.curve(model, ladder, case)[-1]

    def final_runs(self, model: str, case: Case) -> list[Run]:
        """The seeds behind `final`."""
        by_budget = optima(self.race.runs[model], case, self.race.given_frames)
        return by_budget[max(by_budget)]
