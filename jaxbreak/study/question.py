"""What `find` is asked, as a study whose held-out samples suit the solver's cost."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxbreak.core.errors import InputError, blame, within
from jaxbreak.core.layout import Scale
from jaxbreak.core.measurement import CostKind
from jaxbreak.report.numbers import duration
from jaxbreak.solvers.source import Source
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.setup import Setup, resolve
from jaxbreak.study.spec import AUTO, Study
from jaxbreak.surrogates.families import fewest_samples

# The fewest and the most of each kind of sample, and the share of the time that the
# reference may spend on them. Every rung solves the test samples again.
_HELD_OUT = {
    "test_trajectories": (6, 32, 0.025),
    "validation_trajectories": (6, 64, 0.06),
}
# In solves by the reference: checking and timing it, and a ladder for each test sample.
_FIXED_SOLVES, _LADDER_SOLVES = 30, 4
_OVERHEAD_S = 45  # of starting, compiling and the report


@dataclass(frozen=True)
class Question:
    """The arguments of `find`."""

    error: float
    solves: float | None
    minutes: float
    scale: Scale | None
    cost: CostKind | None = None

    def __post_init__(self) -> None:
        if not 0 < self.error < 1:
            raise InputError(
                "error should be an nRMSE below 1, such as 0.02 for 2%, not "
                f"{self.error}"
            )
        if not 0 < self.minutes < math.inf:
            raise InputError(f"minutes should be positive, not {self.minutes}")

    def posed(self, study: Study) -> Study:
        """A study of the same problem, with the search in place of its models."""
        if len(study.problems) > 1:
            raise InputError(
                f"this study has {len(study.problems)} problems, and find takes one; "
                'for several, run a study with models = "auto"'
            )
        (entry,) = study.problems
        given = (_HELD_OUT.keys() & study.model_fields_set) - entry.overrides.keys()
        entry = entry.replace(**{key: getattr(study, key) for key in given})
        if entry.shown == "problem" and isinstance(entry.name, str):
            entry = entry.replace(label=entry.name.partition(":")[0].rpartition(".")[2])
        options = {"minutes": self.minutes}
        study = study.replace(problems=entry).at_cost(self.cost)
        return study.everywhere(
            scale=self.scale or study.scale,
            models={"name": AUTO, "label": "surrogate", "options": options},
            budgets=(),
            larger_budgets=(),
            target_error=self.error,
            solves=self.solves,
            inverse=None,
        )

    def sized(
        self, study: Study, setups: list[Setup], folder: RunFolder, is_here: bool
    ) -> tuple[Study, list[Setup]]:
        """Choose the numbers of held-out samples, unless the user or the folder has.

        Args:
            is_here: Whether the jobs will run on this machine, which can then time one.
        """
        setup = setups[0]
        if earlier := _earlier_search(folder):
            counts = {key: earlier[key] for key in _HELD_OUT}
        elif available := setup.problem.available:
            usual = {key: getattr(setup.study, key) for key in _HELD_OUT}
            fifth = max(2, (available + sum(usual.values())) // 5)
            counts = {key: min(count, fifth) for key, count in usual.items()}
        else:
            solve_s = _solve_s(setup) if is_here else setup.problem.guess_s()
            if (least_s := _least_s(setup, solve_s)) - _OVERHEAD_S > 60 * self.minutes:
                raise InputError(
                    f"minutes: {_needs(setup, solve_s)}; use {math.ceil(least_s / 60)} "
                    "or more"
                )
            counts = self._counts(solve_s)
        counts = {k: n for k, n in counts.items() if k not in setup.entry.overrides}
        if all(getattr(study, key) == count for key, count in counts.items()):
            return study, setups
        study = study.replace(**counts)
        if setup.problem.available is not None:  # they decide its splits
            return study, resolve(study)
        return study, [replace(s, study=s.study.replace(**counts)) for s in setups]

    def preview(self, setup: Setup) -> str:
        with within(setup.label):
            setup.try_out()
        solve_s = _solve_s(setup)
        lines = [f"{setup.label}: {_needs(setup, solve_s)}."]
        if _least_s(setup, solve_s) > 60 * self.minutes:
            lines.append(f"That is more than --minutes {self.minutes:g}.")
        return " ".join(lines)

    def _counts(self, solve_s: float) -> dict[str, int]:
        """No more is spent than the minutes allow, or than the solves would cost."""
        solves = min(60 * self.minutes / max(solve_s, 1e-9), self.solves or math.inf)
        return {
            key: int(np.clip(share * solves, fewest, most))
            for key, (fewest, most, share) in _HELD_OUT.items()
        }


def _earlier_search(folder: RunFolder) -> dict[str, Any] | None:
    if not (folder.path / "manifest.json").is_file():
        return None
    manifest = folder.manifest()
    is_search = any(entry["name"] == AUTO for _, entry in manifest.declared("models"))
    return manifest.study if is_search else None


def _needs(setup: Setup, solve_s: float) -> str:
    least = f"the least useful search takes about {duration(_least_s(setup, solve_s))}"
    if not solve_s:
        return least
    return f"at {duration(solve_s)} a solve with the whole machine busy, {least}"


def _least_s(setup: Setup, solve_s: float) -> float:
    """The least time of a search: held-out samples, a ladder, and two trainings."""
    tests, validation = (fewest for fewest, *_ in _HELD_OUT.values())
    rungs = setup.ladder.paper or setup.ladder.candidates()
    solves = _FIXED_SOLVES + tests * (1 + _LADDER_SOLVES * bool(rungs)) + validation
    return _OVERHEAD_S + (solves + 2 * fewest_samples(setup.problem.layout)) * solve_s


def _solve_s(setup: Setup) -> float:
    """The problem's own guess at a solve's cost, or else one that is timed roughly."""
    problem = setup.problem
    if problem.available is not None or problem.guess_s():
        return problem.guess_s()
    source = Source(problem, setup.ladder.reference, setup.study.data_seed, "")
    with within(setup.label), blame("the solver"):
        return source.rough_s()
