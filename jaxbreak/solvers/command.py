"""A user's own solver, run as an external program."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from threading import Event, Lock
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from jaxbreak.core import plugins, shapes
from jaxbreak.core.docstrings import with_inherited_arguments
from jaxbreak.core.errors import InputError, SolverFailed, blame, within
from jaxbreak.core.layout import FIELDS, START, Arrays, Layout
from jaxbreak.solvers.inputs import (
    DrawnInputs,
    require_repeatable,
    require_same,
    shapes_of,
)
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.own import OwnProblem
from jaxbreak.solvers.problem import Sampler, small_seed
from jaxbreak.solvers.programs.processes import supervise
from jaxbreak.solvers.programs.program import Program, RecentRuns, Simulation
from jaxbreak.solvers.ranges import settings
from jaxbreak.storage.code import code_digest
from jaxbreak.storage.identity import (
    Identity,
    digest,
    plain_part,
    with_contents,
    without_place,
)
from jaxbreak.timing import clock

_DRAWING = Lock()
_CLOCK_TICK_S = 0.01  # a program's own clock may be this coarse


@with_inherited_arguments
class CommandProblem(OwnProblem):
    """A problem solved by running a program once for each trajectory, with no shell.

    It also takes the arguments of `OwnProblem` and `Problem`.

    Args:
        command: The program and its arguments, as a list. `{seed}` becomes a seed of 31
            bits, `{out}` the path of the `.npy` file to write, and `{fidelity}` the
            fidelity, or `{name}` its entry if it is a dict. `{seconds}` becomes the
            path of a file for the stepping time.
        inputs: `inputs(seed, fidelity)` returns a dict of numbers and fields.
            `{inputs}` becomes the path of an `.npz` file that holds them, and `{name}`
            the number of that name.
        frames: The number of frames after frame 0, in an output of shape
            `[frame, channel, *grid]`. With 0 the problem is steady, and the shape is
            `[channel, *grid]`.
        grid: The stored grid. Without it, the output is one number for each channel.
        channels: The channels' names. For a complex output, name the real parts and
            then the imaginary ones.
        processes: How many copies run at once. By default a short trial at each
            fidelity finds the fastest number: one for each core, if the program is
            serial.
        timeout_s: A run that takes longer is killed, and has failed.
    """

    command: Annotated[
        tuple[Annotated[str, BeforeValidator(str)], ...], Field(min_length=1)
    ]
    inputs: plugins.Plugin = None
    frames: NonNegativeInt = 0
    grid: Annotated[tuple[PositiveInt, ...], Field(max_length=3)] = ()
    channels: Annotated[tuple[str, ...], Field(min_length=1)] = ("u",)
    processes: PositiveInt | None = None
    timeout_s: PositiveFloat | None = None

    reads_files: ClassVar[bool] = True

    @model_validator(mode="after")
    def _runnable(self) -> Self:
        if not shutil.which(self.command[0]):
            raise InputError(f"command: cannot find the program {self.command[0]!r}")
        if not (self.frames or self.inputs):
            raise InputError("frames: this key is required, or else `inputs`")
        if self.frames and not self.grid:
            raise InputError("grid: this key is required")
        for name in self._needed_placeholders():
            if not self._holds(name):
                raise InputError(
                    f"command: no argument holds {{{name}}}, so the program would "
                    "never be told it"
                )
        return self

    @property
    def layout(self) -> Layout:
        known, names = self._input_shapes, self.channels
        if self.grid:
            inputs = shapes.inputs_on(self.grid, known)
            layout = Layout(self.frames, names, self.grid, inputs=inputs)
        else:
            layout = shapes.quantity_layout(len(names), known, names)
        return self._declared(layout)

    def sampler(self) -> Sampler:
        return _SmallSeeds(partial(self.drawn, self.ladder().reference))

    def drawn(self, rung: Rung, seed: int) -> Mapping[str, Any]:
        """Draw one sample's inputs, under a lock as `inputs` may seed a global RNG."""
        if self.inputs is None:
            return {}
        with _DRAWING, blame(f"inputs at fidelity {rung.name}"):
            return self.inputs(small_seed(seed), rung.fidelity)

    def method(self, rung: Rung) -> Program:
        return self._commands.setdefault(rung.name, _Command(self, rung, self._recent))

    def identity(self, rung: Rung) -> Identity:
        """Identify a rung by its command. The probe reads the files that it leads to.

        Not every rung is probed, so a file that its fidelity chooses counts here.
        """
        program, *arguments = self.command_at(rung)
        command = [with_contents(shutil.which(program))] + [
            without_place(filled) if filled == given else with_contents(filled)
            for given, filled in zip(self.command[1:], arguments, strict=True)
        ]
        parts = [command, self.layout.shape, self.processes, *self.layout.static]
        if self.upsample and rung.name != self.ladder().reference.name:
            parts += [code_digest(self.upsample)]
        if self.inputs:
            parts += [code_digest(self.inputs), plain_part(rung.fidelity)]
        return Identity(digest(*parts), opaque=True)

    def command_at(self, rung: Rung) -> list[str]:
        return _filled(self.command, settings(rung.fidelity))

    def _needed_placeholders(self) -> list[str]:
        """The placeholders that the command must have. `{inputs}` replaces most."""
        given = settings(self.fidelities[0])
        if self.inputs is None:
            return ["seed", "out", *given]
        for name in self._input_shapes.keys() & {"seed", "out", "seconds", *given}:
            raise InputError(f"inputs: {{{name}}} has another meaning; rename it")
        if self._holds("inputs"):
            return ["out"]
        known = self._input_shapes.items()
        return ["out", *given, *("inputs" if shape else name for name, shape in known)]

    def _holds(self, name: str) -> bool:
        return any(f"{{{name}}}" in argument for argument in self.command)

    @cached_property
    def _input_shapes(self) -> dict[str, shapes.Shape]:
        draw = partial(self.drawn, self.ladder().reference, 0)
        found = shapes_of(draw(), "inputs")
        require_repeatable(draw, "inputs")
        return found

    @property
    def default_label(self) -> str:
        """The script that an interpreter is given, or else the program."""
        program, *rest = map(Path, self.command[:2])
        return next((one for one in rest if one.suffix[1:].isalpha()), program).stem

    def _solver_name(self) -> str:
        return " ".join(Path(argument).name for argument in self.command)

    @cached_property
    def _recent(self) -> RecentRuns:
        return RecentRuns()

    @cached_property
    def _commands(self) -> dict[str, Program]:
        return {}


class _SmallSeeds(DrawnInputs):
    """Cuts seeds to 31 bits, since most random generators take no more than 32.

    A test set that is stored in format 1 keeps the seeds that it has.
    """

    def __call__(self, seeds: np.ndarray) -> np.ndarray:
        return np.array([small_seed(seed) for seed in seeds.tolist()], seeds.dtype)

    def of_format_1(self) -> Sampler:
        return DrawnInputs(self._draw)


class _Command(Program):
    def __init__(self, problem: CommandProblem, rung: Rung, recent: RecentRuns) -> None:
        self._problem, self._rung = problem, rung
        self.name, self.recent = rung.name, recent

    @cached_property
    def at_once(self) -> int:
        return self._problem.processes or self.fastest_at_once()

    def __call__(self, inputs: Arrays) -> Arrays:
        outputs, layout = super().__call__(inputs), self._problem.layout
        own = DrawnInputs(partial(self._problem.drawn, self._rung)).inputs(
            inputs[START]
        )
        require_same(own, inputs, layout.inputs, len(layout.grid))
        return self._problem.checked(outputs, inputs, self._rung)

    def simulate(self, seed: int, slot: int, stop: Event) -> Simulation:
        command = self._problem.command
        where = f"the solver at fidelity {self.name} and seed {seed}"
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "trajectory.npy")
            reported = Path(scratch, "seconds.txt")
            values: dict[str, object] = {"seed": seed, "out": out, "seconds": reported}
            if drawn := self._problem.drawn(self._rung, seed):
                np.savez(path := Path(scratch, "inputs.npz"), **drawn)
                values |= {name: x for name, x in drawn.items() if not np.ndim(x)}
                values["inputs"] = path
            with within(where):
                watch = clock.process_stopwatch()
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
        return Simulation({FIELDS: trajectory}, seconds, total_s)

    def finished(self, seed: int, outputs: Arrays) -> Arrays:
        return {FIELDS: self._problem.on_stored_grid(outputs[FIELDS], self._rung)}

    def _check_time(self, watch: clock.Stopwatch) -> None:
        limit_s = self._problem.timeout_s
        if limit_s and watch.read() > limit_s:
            raise SolverFailed(f"ran past timeout_s = {limit_s:g}")


def _filled(command: tuple[str, ...], values: dict[str, object]) -> list[str]:
    """Fill in a command's placeholders. Braces that name no value are left alone."""

    def value(placeholder: re.Match[str]) -> str:
        return str(values.get(placeholder[1], placeholder[0]))

    return [re.sub(r"\{(\w+)\}", value, argument) for argument in command]
