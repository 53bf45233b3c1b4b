"""Problems that two functions define: one draws a case, and the other solves it.

They are either JAX, which jaxbreak compiles, or plain Python, which it runs on all
cores.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from pydantic import PositiveInt, model_validator

from jaxbreak.core import plugins
from jaxbreak.core.arrays import is_real
from jaxbreak.core.errors import InputError, SolverFailed, blame, cause
from jaxbreak.core.layout import FIELDS, ROW, START, Arrays, Layout
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Method
from jaxbreak.core.shapes import Shape
from jaxbreak.solvers.inputs import DrawnInputs, require_repeatable, require_same
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.own import OwnProblem
from jaxbreak.solvers.problem import Sampler, key_data, small_seed
from jaxbreak.solvers.programs import in_worker, processes
from jaxbreak.solvers.programs.workers import PythonSolver, Workers
from jaxbreak.solvers.traced import TracedSolver
from jaxbreak.storage.code import code_digest
from jaxbreak.storage.identity import Identity, digest, plain_part, with_contents
from jaxbreak.storage.tracing import trace
from jaxbreak.timing import throughput
from jaxbreak.timing.throughput import Vmapped

KEY = np.zeros(2, np.uint32)
_INSPECTED = 4  # cases that are solved to see whether a solution is really complex


class CallableProblem(OwnProblem):
    """A solver that is a JAX or Python function.

    It also takes the arguments of `OwnProblem`.

    Args:
        solver: The function that solves one case.
        channels: The names of the solution's channels.
        jit: False for plain Python, such as NumPy or SciPy. A key is then an integer
            seed of 32 bits, and even a dry run solves the reference once.
        processes: How many copies of a plain Python solver run at once; by default one
            per core. With 1 it runs in this process, which suits a solver that uses all
            cores itself or cannot be pickled.
    """

    solver: plugins.Plugin
    channels: tuple[str, ...] | None = None
    jit: bool = True
    processes: PositiveInt | None = None

    @abstractmethod
    def drawing(self, fidelity: Any) -> Callable[[Any], Any]:
        """The function from a random key to a case: all that the solver starts from."""

    @abstractmethod
    def solving(self, fidelity: Any) -> Callable[[Any], Any]:
        """The function from a case to its solution, at this fidelity."""

    @abstractmethod
    def inputs_of(self, case: Any) -> Mapping[str, Any]:
        """The part of a case that surrogates see by name."""

    @abstractmethod
    def _layout_of(self, case: Any, solution: Shape) -> Layout: ...

    @property
    @abstractmethod
    def draws(self) -> dict[str, Any]:
        """The user's functions that draw a case, by the names of their arguments."""

    def check_case(self, case: Any) -> None:
        """Refuse a case of the wrong form. Under JAX, its arrays are only shapes."""

    def check_start(self, solver: "JaxSolver", case: Any, solution: np.ndarray) -> None:
        """Refuse a solution that does not begin with its case."""

    @model_validator(mode="after")
    def _every_listed_rung_fits(self) -> Self:
        """Check the functions, and trace a JAX solver at every listed fidelity.

        A plain Python solver would have to run, so it is checked only when its layout
        is needed.
        """
        for key, function in (self.draws | {"solver": self.solver}).items():
            if not callable(function):
                raise InputError(f"{key}: should be a function, not {function!r}")
        if self.jit and self.processes:
            raise InputError("processes: that is for a solver with jit=False")
        if self.jit and self.layout:
            ladder = self.ladder()
            for rung in filter(None, [*ladder.paper, *ladder.listed, ladder.finer]):
                with suppress(SolverFailed):  # its own job will fail too, and say why
                    JaxSolver(self, rung).upsampled_noise()
        return self

    @property
    def layout(self) -> Layout:
        return self._layout

    def sampler(self) -> Sampler:
        reference = self.ladder().reference
        if self.jit:
            return _Keys(JaxSolver(self, reference))
        return DrawnInputs(partial(self.drawn_inputs, reference))

    def method(self, rung: Rung) -> Method:
        """A setting from `ranges` that the solver refuses is a rung that failed."""
        if not self.jit:
            return _PlainSolver(self, rung, self._workers)
        try:
            solver = JaxSolver(self, rung)
            solver.upsampled_noise()
        except InputError as error:
            raise SolverFailed(str(error)) from error
        return solver

    def identity(self, rung: Rung) -> Identity:
        fidelity = plain_part(rung.fidelity)
        if not self.jit:
            code = code_digest(*self.draws.values(), self.solver, self.upsample)
            parts = code, with_contents(fidelity), self._workers.count
            return Identity(digest(*parts, *self.layout.static), opaque=True)
        try:
            solver = JaxSolver(self, rung)
            upsampled = solver.upsampled_noise()
        except InputError:
            return Identity(digest("refused", fidelity), opaque=False)
        drawing, solving = trace(solver.draw, KEY), trace(solver.solve, solver.case)
        # A callback may hold the fidelity where no trace shows it.
        opaque = drawing.opaque or solving.opaque
        hidden = with_contents(fidelity) if opaque else None
        is_upsampled = self.upsample and upsampled is not None
        code = code_digest(self.upsample, with_files=True) if is_upsampled else ""
        names = filter(None, [self.layout.inputs, self.layout.static, code])
        key = digest(drawing.digest, solving.digest, upsampled, hidden, *names)
        return Identity(key, opaque)

    def _bound(self, function: Callable[..., Any], *first: Any) -> Callable[..., Any]:
        """Bind the first arguments, for JAX as a pytree so that arrays stay traced."""
        return (eqx.Partial if self.jit else partial)(function, *first)

    @property
    def state_values(self) -> int:
        return JaxSolver(self, self.ladder().reference).values if self.jit else 0

    @property
    def default_label(self) -> str:
        return plugins.label_of(self.solver, otherwise="problem")

    def _solver_name(self) -> str:
        return plugins.name_of(self.solver)

    def drawn_inputs(self, rung: Rung, seed: int) -> Mapping[str, Any]:
        if not self.layout.inputs:
            return {}
        with blame(f"{' or '.join(self.draws)} at fidelity {rung.name}"):
            return self.inputs_of(self.drawing(rung.fidelity)(small_seed(seed)))

    @cached_property
    def _layout(self) -> Layout:
        """Infer the layout from the reference's output.

        A complex array may hold only real values, so a solver that returns one is run
        on a few cases to find out. A complex channel `u` becomes `u_real` and `u_imag`.
        """
        reference = self.ladder().reference
        solve: Callable[[int], np.ndarray]
        if self.jit:
            traced = JaxSolver(self, reference)
            case, solution, solve = traced.case, traced.solution, traced.example
        else:
            case, solution = self._checked_example(reference)
            solve = partial(self._example, reference)
        layout = self._layout_of(case, solution.shape)
        if solution.dtype.kind == "c" and not all(
            is_real(solve(seed).reshape(layout.shape)) for seed in range(_INSPECTED)
        ):
            parts = [
                f"{c}_{part}" for part in ("real", "imag") for c in layout.channels
            ]
            layout = replace(layout, channels=tuple(parts))
        return self._declared(layout)

    def _example(self, rung: Rung, seed: int) -> np.ndarray:
        with blame(f"solver at fidelity {rung.name}"), processes.owned():
            case = self.drawing(rung.fidelity)(seed)
            return np.asarray(self.solving(rung.fidelity)(case))

    def _checked_example(self, rung: Rung) -> tuple[Any, Any]:
        """Draw and solve one case with a plain Python solver, and check both."""
        draw, source = self.drawing(rung.fidelity), " or ".join(self.draws)
        with blame(f"{source} at fidelity {rung.name}"):
            self.check_case(draw(0))
            require_repeatable(lambda: self.inputs_of(draw(0)), source)
        solution = self._example(rung, 0)
        if solution.dtype.kind not in "biufc":
            raise InputError("solver: should return one array of numbers")
        return draw(0), solution

    @cached_property
    def _workers(self) -> Workers:
        return Workers(self.processes, [*self.draws.values(), self.solver])


class JaxSolver(TracedSolver):
    """The user's functions at one fidelity. Making it only traces them."""

    def __init__(self, problem: CallableProblem, rung: Rung) -> None:
        self.problem, self.rung = problem, rung
        self.draw = eqx.Partial(_from_key_data, problem.drawing(rung.fidelity))
        self.solve = problem.solving(rung.fidelity)
        with tracing(f"{' or '.join(problem.draws)} at fidelity {rung.name}"):
            self.case = eqx.filter_eval_shape(self.draw, KEY)
        problem.check_case(self.case)
        self.solution = traced_solution(self.solve, self.case, rung)
        self.is_complex = self.solution.dtype.kind == "c"
        self.function = Vmapped(self.solve)
        self.values = max(leaf.size for leaf in jax.tree.leaves(self.case))
        if problem.inputs_of(self.case):  # a few numbers may give a large solution
            shape = self.solution.shape
            self.values = max(self.values, math.prod(shape[len(shape) > 2 :]))

    def arguments(self, inputs: Arrays) -> PyTree:
        return throughput.apply(Vmapped(self.draw), inputs[START], self.values)

    def __call__(self, inputs: Arrays) -> Arrays:
        problem, layout = self.problem, self.problem.layout
        cases = self.arguments(inputs)
        own = dict(problem.inputs_of(cases))
        require_same(own, inputs, layout.inputs, len(layout.grid))
        results = self.apply(cases)
        problem.check_start(self, jax.tree.map(lambda x: x[0], cases), results[0])
        fields = np.stack([problem.on_stored_grid(x, self.rung) for x in results])
        return problem.checked({FIELDS: fields}, inputs, self.rung)

    def example(self, seed: int) -> np.ndarray:
        """The solution of one case, as the user's function returns it."""
        with blame(f"solver at fidelity {self.rung.name}"):
            return np.asarray(_solved(self.solve, self.draw, KEY + seed))

    def upsampled_noise(self) -> np.ndarray | None:
        """Upsample fixed random values, to check `upsample` and to fingerprint it.

        That function cannot be traced. The result is None if this rung needs no
        upsampling.
        """
        noise = np.random.default_rng(0).random(self.solution.shape, np.float32)
        if self.problem.layout.stored(noise) is not None:
            return None
        return self.problem.on_stored_grid(noise.astype(self.solution.dtype), self.rung)


class _Keys(Sampler):
    """A start is a random key, from which each rung draws a case on its own grid."""

    def __init__(self, reference: JaxSolver) -> None:
        self._reference = reference

    def __call__(self, seeds: np.ndarray) -> np.ndarray:
        return key_data(seeds)

    def inputs(self, starts: np.ndarray) -> Arrays:
        problem = self._reference.problem
        if not problem.layout.inputs:
            return {}
        drawn = problem.inputs_of(self._reference.arguments({START: starts}))
        return {name: values.astype(np.float32) for name, values in drawn.items()}

    def time(self, seeds: np.ndarray) -> Timing:
        draw, values = self._reference.draw, self._reference.values
        adaptive = throughput.is_adaptive(draw, KEY)
        return throughput.cost(Vmapped(draw), key_data(seeds), values, adaptive)


class _PlainSolver(PythonSolver):
    def __init__(self, problem: CallableProblem, rung: Rung, workers: Workers) -> None:
        self._problem, self._rung = problem, rung
        self._own = DrawnInputs(partial(problem.drawn_inputs, rung))
        pair = problem.drawing(rung.fidelity), problem.solving(rung.fidelity)
        super().__init__(
            rung.name,
            in_worker.Solver(*pair),
            workers,
            start=small_seed,
            stored=lambda _, solution: problem.on_stored_grid(solution, rung),
        )

    def __call__(self, inputs: Arrays) -> Arrays:
        outputs, layout = super().__call__(inputs), self._problem.layout
        if ROW in inputs:  # it is being scored
            own = self._own.inputs(inputs[START])
            require_same(own, inputs, layout.inputs, len(layout.grid))
        return self._problem.checked(outputs, inputs, self._rung)


@contextmanager
def tracing(culprit: str) -> Iterator[None]:
    """Treat an error in the user's code as the failure of one rung.

    Code that JAX cannot trace would fail at every rung, so that stops the study.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        message = f"{culprit} raised {cause(error)}"
        if isinstance(error, jax.errors.JAXTypeError) or "Trace" in str(error):
            remedy = "if it is plain Python, such as NumPy or SciPy, pass jit=False"
            raise InputError(f"{message}; {remedy}") from error
        raise SolverFailed(message) from error


def traced_solution(solve: Any, case: PyTree, rung: Rung) -> jax.ShapeDtypeStruct:
    with tracing(f"solver at fidelity {rung.name}"):
        solution = eqx.filter_eval_shape(solve, case)
    if not isinstance(solution, jax.ShapeDtypeStruct):
        raise InputError(
            "solver: should return one array, (frame, channel, *grid) or, if it is "
            "steady, (channel, *grid)"
        )
    return solution


@eqx.filter_jit
def _solved(solve: Any, draw: Any, words: np.ndarray) -> Array:
    return solve(draw(words))


def _from_key_data(draw: Any, words: Array) -> PyTree:
    case = draw(jax.random.wrap_key_data(words, impl="threefry2x32"))
    return jax.tree.map(jnp.asarray, case)
