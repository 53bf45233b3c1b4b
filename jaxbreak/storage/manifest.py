"""A run folder's account of its study: its records, and the jobs that are planned."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from jaxbreak.core.layout import Layout
from jaxbreak.core.measurement import Hardware, Training, Value

FORMAT = 2


def label(problem: str, variant: str) -> str:
    """A problem's name in messages and reports."""
    return problem if variant == "main" else f"{problem} ({variant})"


class ProblemSummary(Value):
    """What a reader must know of a problem.

    Attributes:
        error: The name of what is scored.
    """

    problem: str
    variant: str
    facts: dict[str, str]
    layout: Layout
    given_frames: int
    error: str = "nrmse"

    @property
    def label(self) -> str:
        return label(self.problem, self.variant)


class Keys(Value):
    """The records of one measurement.

    Attributes:
        cost: None if the score holds the timing.
        solver: The rung that runs before it, and whose cost it bears too.
        choice: What a search chose for it, in words.
        declared: In place of `weights`, for a model that was trained elsewhere.
    """

    score: str
    cost: str | None = None
    weights: str | None = None
    solver: str | None = None
    choice: str = ""
    declared: Training | None = None


class Searched(Value):
    """The records of a search among surrogates.

    Attributes:
        timed: The cost of each candidate before training, by its description.
        added_s: What a solve costs each besides: given frames, and a solver before it.
        jobs: All the others, its training runs and their data aside.
        is_cut_short: Whether its time ran out before its candidates.
    """

    timed: dict[str, str]
    added_s: dict[str, float]
    jobs: tuple[str, ...]
    is_cut_short: bool


class InverseKeys(Value):
    """The records of the inversions through one method.

    Attributes:
        cost: That of a few iterations, which names the timings of whole inversions.
        iterations: The numbers that were chosen on validation data, and timed.
    """

    score: str
    cost: str
    iterations: tuple[int, ...]


class InverseEntry(Value):
    """The keys of the records of one problem's inversions.

    Attributes:
        rungs: By name; and `runs` by checkpoint.
        jobs: All of them.
    """

    facts: dict[str, str]
    noise: float
    posed: str
    rungs: dict[str, InverseKeys]
    runs: dict[str, InverseKeys]
    failed_rungs: dict[str, str]
    turns: str
    jobs: tuple[str, ...]


class Entry(ProblemSummary):
    """The keys of the records of one problem.

    Attributes:
        reference: The name of the reference rung.
        paper: The names of the other rungs of the `paper` ladder.
        failed_rungs: The cause of each failure, by the rung's name.
        searches: By the model's label.
        seeds: How many runs each configuration should have.
        preparation: The records of step times and of generating data.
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
    runs: dict[str, tuple[Keys, ...]]
    searches: dict[str, Searched] = Field(default_factory=dict)
    seeds: int = 1
    turns: str | None = None
    preparation: tuple[str, ...] = ()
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
