"""The record that each kind of job leaves. The analysis reads only these.

These values are stored in run folders, so a field that is added needs a default.
"""

from statistics import median
from typing import Any

from pydantic import Field

from jaxbreak.core.layout import Layout, Scale
from jaxbreak.core.measurement import (
    Errors,
    Floats,
    Hardware,
    Memory,
    Timing,
    Training,
    Value,
)


class Machine(Value):
    """Where a problem's jobs run.

    Attributes:
        toolchain: The versions of what the problem's solver needs besides JAX.
    """

    hardware: Hardware
    versions: dict[str, str]
    toolchain: dict[str, str]
    memory: Memory

    @property
    def identity(self) -> tuple[Hardware, str, dict[str, str]]:
        """The hardware and libraries that must agree for costs to be combined."""
        return self.hardware, self.versions["jaxlib"], self.toolchain

    def __str__(self) -> str:
        libraries = {"jaxlib": self.versions["jaxlib"]} | self.toolchain
        named = ", ".join(f"{name} {version}" for name, version in libraries.items())
        return f"{self.hardware} with {named}"


class Failure(Value):
    """Why a job has no record.

    Attributes:
        mistake: Whether the user must mend it before the study can go on.
        presumed: Whether the failure is only presumed, because the job left Slurm's
            queue without a record. The record may yet appear.
    """

    job: str
    cause: str
    details: str = ""
    mistake: bool = False
    presumed: bool = False

    def __str__(self) -> str:
        return f"Failed: {self.job}: {self.cause}"


class Record(Value):
    """The outcome of one job.

    Attributes:
        wall_s: The wall-clock seconds of all attempts at the job.
        compile_s: The part of the last attempt that went on compiling.
        planning_s: The time between the job before it and this one.
        variant: The variant that it ran for, where several share a problem's solves.
    """

    wall_s: float = 0.0
    compile_s: float = 0.0
    planning_s: float = 0.0
    variant: str = ""


class Divergence(Record):
    """The index of the first training sample on which a rung is not finite."""

    sample: int


class Generation(Record):
    """C_gen: the cost of a reference solve, and of drawing its start if timed apart.

    Attributes:
        latency: The time of one solve alone, if the study's costs are latencies.
    """

    solve: Timing
    draw: Timing | None
    latency: Timing | None = None

    @property
    def as_rung(self) -> Timing:
        """The reference's cost in the ladders."""
        return self.latency or self.solve

    @property
    def seconds(self) -> float:
        return self.solve.seconds + (self.draw.seconds if self.draw else 0.0)

    @property
    def noisy(self) -> bool:
        """Whether a timing that makes up much of it was noisy."""
        parts = filter(None, [self.solve, self.draw])
        return any(one.noisy and one.seconds > self.seconds / 10 for one in parts)


class Seconds(Record):
    """A time that planning needs: of one training step, or one training trajectory."""

    seconds: float
    noisy: bool = False
    is_rough: bool = False


class Minutes(Record):
    """For each rerun of a search, the time limits so far, in minutes."""

    runs: tuple[tuple[float, ...], ...] = ()


class Calibration(Record):
    """The baselines' errors and the reference's own, before any method is tried.

    Attributes:
        baselines: The errors of the free baselines, by name.
        refined: The errors of a finer run of the reference.
        refined_failure: The cause, if that finer run failed.
        vorticity: A few frames of the vorticity, NaN in obstacles, if the solver stores
            it.
        mesh: The points and triangles that snapshots lie on, if not on a grid.
    """

    baselines: dict[str, Errors]
    refined: Errors | None
    refined_failure: str | None = None
    snapshot: Floats
    vorticity: Floats | None = None
    mesh: tuple[Floats, Floats] | None = None


class Screened(Value):
    """A candidate rung's errors on the first few test trajectories."""

    rung: str
    work: float | None
    nrmse_avg: float
    nrmse_worst: float


class RungSearch(Record):
    """Every candidate that the ladder search tried, and those worth measuring.

    Attributes:
        enough: The error that it searched down to. Older records lack it.
        rates: The coefficients of the ladder's cost model, if fitted to the device.
    """

    screened: tuple[Screened, ...]
    tuned: tuple[str, ...]
    enough: float | None = None
    rates: tuple[float, ...] = ()
    has_tensor_cores: bool = False


class Resolution(Record):
    """The error that each coarser grid, and each stride, leaves in true solutions.

    Attributes:
        meshes: By rung, the most nodes of its meshes and the error that they leave.
    """

    grids: tuple[tuple[tuple[int, ...], float], ...]
    strides: tuple[tuple[int, float], ...]
    meshes: dict[str, tuple[int, float]] = Field(default_factory=dict)


class ProblemName(Value):
    """A problem as its study named it.

    Attributes:
        is_last_only: Whether the study asked for the last frame alone.
    """

    name: str
    scale: Scale
    options: dict[str, Any]
    is_last_only: bool = False

    @property
    def is_own_code(self) -> bool:
        """Whether rebuilding the problem would import a module by a stored name."""
        named = self.name, *map(self.options.get, ("stepper", "initial_function"))
        return any(":" in str(name) for name in named)

    @property
    def declared(self) -> str | dict[str, Any]:
        return (
            {"name": self.name, "options": self.options} if self.options else self.name
        )


class ModelRecord(Record):
    """A trained surrogate, with all that is needed to load its checkpoint.

    Attributes:
        model: A built-in name, or `module:object`.
        network: A digest of the network's computation.
        answers: If the network is a user's code, what it answers to fixed inputs.
        tensors: The checkpoint's names, in the order of the network's arrays.
        problem: The problem whose solver is inside the surrogate, if there is one.
        solver: A digest of that solver's computation.
        given_frames: The number of true frames that it started from in training.
        on_training_data: Its errors on the first samples that it learned from.
        scoring: A digest of how those were scored, since other questions share it.
        cross_validated: The errors of its training samples, each by a fit without it.
    """

    training: Training
    model: str
    layout: Layout
    network: str = ""
    answers: Floats | None = None
    tensors: tuple[str, ...] = ()
    problem: ProblemName | None = None
    solver: str | None = None
    given_frames: int = 1
    on_training_data: Errors | None = None
    scoring: str = ""
    cross_validated: Errors | None = None


class Score(Record):
    """A method's errors.

    Attributes:
        adaptive: Whether its work depends on its inputs and weights.
        timing: Its cost, if the runs that were scored timed themselves.
    """

    test: Errors
    validation: Errors | None = None
    snapshot: Floats | None = None
    adaptive: bool = False
    timing: Timing | None = None


class Cost(Record):
    """A method's cost, timed on its own."""

    timing: Timing


class Turns(Record):
    """Costs that were timed in turns.

    Attributes:
        timings: By the key of the record whose timing each replaces.
        pace: How long each round took, relative to the median one. The samples of
            `timings` have been divided by it.
    """

    timings: dict[str, Timing]
    pace: tuple[float, ...]

    def joined(self, later: "Turns") -> "Turns":
        """With the methods that only a later race timed, at this race's pace.

        The methods that took part in both tell how the machine's speed has changed.
        """
        both = self.timings.keys() & later.timings.keys()
        ratios = [self.timings[k].seconds / later.timings[k].seconds for k in both]
        factor = median(ratios or [1])
        added = {
            key: timing.replace(samples=tuple(factor * s for s in timing.samples))
            for key, timing in later.timings.items()
        }
        return Turns(timings=added | self.timings, pace=self.pace)
