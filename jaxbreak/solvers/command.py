"""A user's own solver, run as an external program."""

import re
import shutil
import subprocess
import tempfile
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from jaxbreak.core.errors import InputError, SolverFailed, within
from jaxbreak.core.layout import FIELDS, Layout
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.own import OwnProblem
from jaxbreak.solvers.ranges import settings
from jaxbreak.storage.identity import Identity, digest, with_contents
from jaxbreak.timing import clock
from jaxbreak.timing.processes import supervise
from jaxbreak.timing.program import Program, RecentRuns, Simulation

_CLOCK_TICK_S = 0.01  # a program's own clock may be this coarse


class CommandProblem(OwnProblem):
    """A problem solved by running a program once for each trajectory, with no shell.

    See `OwnProblem` for the other arguments.

    Args:
        command: The program and its arguments. In each, `{seed}` becomes the
            trajectory's seed, `{out}` the path of the `.npy` file to write, and
            `{fidelity}` the fidelity, or `{name}` its entry if it is a dict. The cost
            is the whole run, unless it writes its stepping time to `{seconds}`.
        frames: The file holds `[frame, channel, *grid]`: frame 0 and this many more.
        grid: The stored grid.
        channels: Their names.
        processes: How many copies run at once, so that a serial program can have the
            whole machine, as a model does.
        timeout_s: A run that takes longer is killed, and has failed.
    """

    command: Annotated[
        tuple[Annotated[str, BeforeValidator(str)], ...], Field(min_length=1)
    ]
    frames: PositiveInt
    grid: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=3)]
    channels: Annotated[tuple[str, ...], Field(min_length=1)] = ("u",)
    processes: PositiveInt = 1
    timeout_s: PositiveFloat | None = None

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        if not shutil.which(self.command[0]):
            raise InputError(f"command: cannot find the program {self.command[0]!r}")
        for name in ("seed", "out", *settings(self.fidelities[0])):
            if not any(f"{{{name}}}" in argument for argument in self.command):
                raise InputError(
                    f"command: no argument holds {{{name}}}, so the program would "
                    "never be told it"
                )
        return self

    @property
    def layout(self) -> Layout:
        return Layout(
            self.frames,
            self.channels,
            self.grid,
            self.boundary,
            symmetries=self.symmetries,
        )

    def method(self, rung: Rung) -> Program:
        return _Command(self, rung, self._recent)

    def identity(self, rung: Rung) -> Identity:
        """A file that the command names counts by its content, wherever it lies."""
        program, *arguments = _filled(self.command, settings(rung.fidelity))
        command = with_contents([shutil.which(program), *arguments])
        return Identity(digest(command, self.layout.shape, self.processes), opaque=True)

    def _solver_name(self) -> str:
        return " ".join(Path(argument).name for argument in self.command)

    @cached_property
    def _recent(self) -> RecentRuns:
        return RecentRuns()


class _Command(Program):
    def __init__(self, problem: CommandProblem, rung: Rung, recent: RecentRuns) -> None:
        self._problem, self._rung = problem, rung
        self.name, self.recent = rung.name, recent

    @property
    def at_once(self) -> int:
        return self._problem.processes

    def simulate(self, seed: int, slot: int, stop: Event) -> Simulation:
        command = self._problem.command
        where = f"the solver at fidelity {self.name} and seed {seed}"
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "trajectory.npy")
            reported = Path(scratch, "seconds.txt")
            values = {"seed": seed, "out": out, "seconds": reported}
            with within(where), clock.stopwatch() as watch:
                supervise(
                    _filled(command, settings(self._rung.fidelity) | values),
                    Path(scratch, "log.txt"),
                    stop,
                    partial(self._check_time, watch),
                    stdin=subprocess.DEVNULL,
                )
                seconds = total_s = watch.read()
            try:
                with out.open("rb") as file:
                    trajectory = np.lib.format.read_array(file)
                if any("{seconds}" in argument for argument in command):
                    seconds = float(reported.read_text())
            except (OSError, ValueError, EOFError) as error:
                raise SolverFailed(
                    f"{where} left no readable {{out}}, as `numpy.save` writes it, or "
                    f"{{seconds}}: {error}"
                ) from None
        if not 0 < seconds < np.inf:
            raise InputError(
                f"{where} reported {seconds} seconds; a time should be positive"
            )
        if seconds > total_s + _CLOCK_TICK_S:
            raise InputError(
                f"{where} reported {seconds:g} seconds, but its whole run took "
                f"{total_s:.3g}; write wall-clock seconds to {{seconds}}, not "
                "milliseconds or the sum over threads"
            )
        fields = self._problem.on_stored_grid(trajectory, self._rung)
        return Simulation({FIELDS: fields}, seconds, total_s)

    def _check_time(self, watch: clock.Stopwatch) -> None:
        limit_s = self._problem.timeout_s
        if limit_s and watch.read() > limit_s:
            raise SolverFailed(f"ran past timeout_s = {limit_s:g}")


def _filled(command: tuple[str, ...], values: dict[str, object]) -> list[str]:
    """Braces that name none of the values stay as they are."""

    def value(placeholder: re.Match[str]) -> str:
        return str(values.get(placeholder[1], placeholder[0]))

    return [re.sub(r"\{(\w+)\}", value, argument) for argument in command]
