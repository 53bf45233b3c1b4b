"""A run folder's index of its study: its records, and the jobs that are planned."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from pydantic import Field

from jaxbreak.core.layout import Layout
from jaxbreak.core.measurement import CostKind, Hardware, Training, Value

FORMAT = 2


def label(problem: str, variant: str) -> str:
    """A problem's name in messages and reports."""
    return problem if variant == "main" else f"{problem} ({variant})"


class ProblemSummary(Value):
    """The description of a problem that analysis and reports need.

    Attributes:
        error: The name of the error metric.
        interval: The time between frames, if the problem states it.
    """

    problem: str
    variant: str
    facts: dict[str, str]
    layout: Layout
    given_frames: int
    error: str = "nrmse"
    cost: CostKind = "throughput"
    interval: float | None = None

    @property
    def is_latency(self) -> bool:
        return self.cost == "latency"

    @property
    def label(self) -> str:
        return label(self.problem, self.variant)


class Keys(Value):
    """The keys of the records of one measurement.

    Attributes:
        cost: The key of its timing, or None if the score holds the timing.
        solver: The rung that runs before a hybrid's network, and adds to its cost.
        choice: What a search chose for it, in words.
        is_trial: Whether a search tried it, and then chose another configuration.
        declared: The declared training of a model that was trained elsewhere, which has
            no `weights`.
    """

    score: str
    cost: str | None = None
    weights: str | None = None
    solver: str | None = None
    choice: str = ""
    is_trial: bool = False
    declared: Training | None = None


#: Where a family of surrogates stands in a search. The last two are no evidence.
Standing: TypeAlias = Literal[
    "accurate",
    "unsuited",
    "too_slow",
    "too_dear",
    "stalled",
    "out_of_data",
    "capped",
    "diverged",
    "failed",
    "open",
]


class Family(Value):
    """What a search learned of one family of surrogates, from its best candidate.

    Attributes:
        solve_s: Its cost per solve, if it was timed.
        curve: The samples, up-front seconds and validation error of each training.
    """

    name: str
    standing: Standing
    solve_s: float | None = None
    curve: tuple[tuple[int, float, float], ...] = ()


class Evidence(Value):
    """What `auto` was asked, and what it learned.

    Attributes:
        minutes_to_decide: The minutes in all that would probably leave no family open.
        is_cut_short: Whether its time ran out.
    """

    error: float
    solves: float | None
    families: tuple[Family, ...]
    minutes_to_decide: float
    is_cut_short: bool = False


class Searched(Value):
    """The keys of the records of a search among surrogates.

    Attributes:
        timed: The key of each candidate's timing before training, by its description.
        added_s: Each candidate's further cost per solve: that of the given frames, and
            of any solver that runs before it.
        jobs: The keys of the search's jobs, other than training and generating data.
    """

    timed: dict[str, str]
    added_s: dict[str, float]
    jobs: tuple[str, ...]
    evidence: Evidence | None = None


class InverseKeys(Value):
    """The keys of the records of the inversions through one method.

    Attributes:
        cost: The key of the timing of `timed` iterations. The timings of whole
            inversions are named after it.
        iterations: The numbers of iterations that were chosen on validation data.
        timed: It is 0 in folders in which all of those were timed whole.
    """

    score: str
    cost: str
    iterations: tuple[int, ...]
    timed: int = 0


class InverseEntry(Value):
    """The keys of the records of one problem's inversions.

    Attributes:
        rungs: The keys of each rung, by its name.
        runs: The keys of each training run, by its checkpoint.
        jobs: The keys of all the finished jobs.
    """

    facts: dict[str, str]
    noise: float
    posed: str
    rungs: dict[str, InverseKeys]
    runs: dict[str, InverseKeys]
    failed_rungs: dict[str, str]
    turns: str | None
    jobs: tuple[str, ...]


class Entry(ProblemSummary):
    """The keys of the records of one problem.

    Attributes:
        reference: The name of the reference rung.
        paper: The names of the other rungs of the `paper` ladder.
        failed_rungs: The cause of each failure, by the rung's name.
        diverged_rungs: The training sample on which each of these `rungs` diverged.
        searches: The keys of each search among surrogates, by the model's label.
        seeds: How many runs each configuration should have.
        preparation: The records of step times and of generating data.
        superseded: The screenings, rough timings and races that others replaced.
        identities: A digest of each solver and model, to tell what a rerun changed.
    """

    trajectories: str
    generation: str
    calibration: str
    search: str
    reference: str
    paper: tuple[str, ...]
    rungs: dict[str, Keys]
    failed_rungs: dict[str, str] = Field(default_factory=dict)
    diverged_rungs: dict[str, int] = Field(default_factory=dict)
    runs: dict[str, tuple[Keys, ...]]
    searches: dict[str, Searched] = Field(default_factory=dict)
    seeds: int = 1
    turns: str | None = None
    preparation: tuple[str, ...] = ()
    superseded: tuple[str, ...] = ()
    identities: dict[str, str] = Field(default_factory=dict)
    inverse: InverseEntry | None = None


class Manifest(Value):
    """A study, and the machine that it ran on. Every format has these fields."""

    format: int = FORMAT
    title: str
    axis: str
    scale: str
    study: dict[str, Any]
    hardware: Hardware
    versions: dict[str, str]
    entries: tuple[dict[str, Any], ...] = ()  # an `Entry` each, in the format's shape
    failures: tuple[str, ...] = ()
    finished: bool = False

    def aims_at(self, error: float) -> bool:
        """Whether this is the `target_error` of every problem in the study."""
        problems = self.study.get("problems", [{}])
        return all(self._target_of(one) == error for one in problems)

    def target_error(self, label: str) -> float | None:
        """The error that the study names for the problem with this label, if any."""
        return self._target_of(dict(self.declared("problems")).get(label, {}))

    def _target_of(self, problem: Mapping[str, Any]) -> float | None:
        return problem.get("target_error") or self.study.get("target_error")

    def declared(
        self, kind: Literal["problems", "models"]
    ) -> list[tuple[str, Mapping[str, Any]]]:
        """The study's entries, each with its label, or else its name in full."""
        tables = [self.study, *self.study.get("problems", ())]
        entries = [entry for table in tables for entry in table.get(kind, ())]
        return [(entry.get("label") or entry["name"], entry) for entry in entries]


class Planned(Value):
    key: str
    stage: str
    job: str


class Agenda(Value):
    """The jobs that the latest run has planned, and the stages still to plan."""

    jobs: tuple[Planned, ...] = ()
    later: tuple[str, ...] = ()
