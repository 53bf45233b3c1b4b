"""A user's own solver, run as an external program."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from jaxbreak.core.errors import InputError, within
from jaxbreak.core.layout import Layout
from jaxbreak.solvers.external import ExternalProblem, Simulation
from jaxbreak.solvers.own import OwnProblem
from jaxbreak.solvers.problem import Rung
from jaxbreak.solvers.processes import supervise
from jaxbreak.timing import clock


class CommandProblem(OwnProblem, ExternalProblem):
    """A problem solved by running `command`, a list of arguments, once per trajectory
    and with no shell.

    In each argument, `{seed}` becomes the trajectory's seed, `{out}` the path of the
    `.npy` file to write, and `{fidelity}` the fidelity, or `{name}` its entry if it is
    a dict. The file holds `[frame, channel, *grid]`, frame 0 included. The cost is the
    program's whole run, unless it writes its stepping time to the file `{seconds}`.
    `processes` copies run at once, so that a serial program can have the whole machine,
    as a model does. See `OwnProblem` for the other settings.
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
        for name in ("seed", "out", *_settings(self.reference)):
            if not any(f"{{{name}}}" in argument for argument in self.command):
                raise InputError(
                    f"command: no argument holds {{{name}}}, so the program would "
                    "never be told it"
                )
        return self

    @property
    def layout(self) -> Layout:
        return Layout(self.frames, self.channels, self.grid, self.boundary)

    def identity(self) -> Any:
        """The program's version is the content of the files that the command names."""
        paths = [
            shutil.which(self.command[0]) or "",
            *(argument.rpartition("=")[2] for argument in self.command[1:]),
        ]
        contents = [
            np.fromfile(path, np.uint8) for path in paths if os.path.isfile(path)
        ]
        return (
            self.command,
            contents,
            self.layout,
            self.reference.fidelity,
            self.upsample,
            self.processes,
        )

    def at_once(self) -> int:
        return self.processes

    def _precision(self) -> str:
        return "the program's own"

    def _solver_name(self) -> str:
        return " ".join(Path(argument).name for argument in self.command)

    def _simulate(self, rung: Rung, seed: int, slot: int, stop: Event) -> Simulation:
        where = f"the solver at fidelity {rung.name} and seed {seed}"
        with tempfile.TemporaryDirectory() as scratch:
            out, reported = (
                Path(scratch, "trajectory.npy"),
                Path(scratch, "seconds.txt"),
            )
            values = _settings(rung) | {"seed": seed, "out": out, "seconds": reported}
            arguments = [
                re.sub(r"\{(\w+)\}", lambda m: str(values.get(m[1], m[0])), text)
                for text in self.command
            ]
            with within(where), clock.stopwatch() as watch:
                check = partial(self._check_time, watch)
                supervise(
                    arguments,
                    Path(scratch, "log.txt"),
                    stop,
                    check,
                    stdin=subprocess.DEVNULL,
                )
                seconds = total_s = watch.read()
            try:
                trajectory = np.load(out)
                if any("{seconds}" in argument for argument in self.command):
                    seconds = float(reported.read_text())
            except (OSError, ValueError, EOFError) as error:
                raise InputError(
                    f"{where} left no readable {{out}} or {{seconds}}: {error}"
                ) from None
        if not 0 < seconds < np.inf:
            raise InputError(
                f"{where} reported {seconds} seconds; a time should be positive"
            )
        return Simulation(self._on_stored_grid(trajectory, rung), seconds, total_s, {})

    def _check_time(self, watch: clock.Stopwatch) -> None:
        if self.timeout_s and watch.read() > self.timeout_s:
            raise InputError(f"ran past timeout_s = {self.timeout_s:g}")


def _settings(rung: Rung) -> dict[str, Any]:
    return (
        dict(rung.fidelity)
        if isinstance(rung.fidelity, Mapping)
        else {"fidelity": rung.fidelity}
    )
