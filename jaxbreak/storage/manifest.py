"""A run folder's account of its study: which records make it up, and which jobs are
planned.
"""

from collections.abc import Mapping
from typing import Any, Literal

from jaxbreak.storage.records import Course, Hardware, Value

FORMAT = 1


class Entry(Course):
    """A `Race` whose records are given by their keys."""

    trajectories: str
    generation: str
    step_times: tuple[str, ...]
    data: tuple[str, ...] = ()
    calibration: str
    search: str
    rungs: tuple[str, ...]
    runs: dict[str, tuple[str, ...]]


class Manifest(Value):
    format: int = FORMAT
    title: str
    axis: str
    scale: str
    study: dict[str, Any]
    hardware: Hardware
    versions: dict[str, str]
    entries: tuple[Entry, ...] = ()
    failures: tuple[str, ...] = ()
    finished: bool = False

    def declared(
        self, kind: Literal["problems", "models"]
    ) -> list[tuple[str, Mapping[str, Any]]]:
        """The study's entries, each with its label, or failing that its name in
        full.
        """
        return [
            (entry.get("label") or entry["name"], entry)
            for entry in self.study.get(kind, ())
        ]


class Planned(Value):
    key: str
    stage: str
    job: str


class Agenda(Value):
    """The jobs that the latest run has planned, and the stages that it has yet to
    plan.
    """

    jobs: tuple[Planned, ...] = ()
    later: tuple[str, ...] = ()
