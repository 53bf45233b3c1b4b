"""A trained model as a method in another study than its own."""

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import POINTS, PRESENT, SOLVED
from jaxbreak.core.method import Method
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.problem import Problem
from jaxbreak.storage.records import ModelRecord
from jaxbreak.surrogates.mesh.method import of_surrogate
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod


def on_grid(
    surrogate: Surrogate, record: ModelRecord, task: TrajectoryTask
) -> SurrogateMethod:
    """A trained model as a method in a study, unless it does not fit the task."""
    own, wanted = surrogate.layout, task.layout
    if (
        own.shape != wanted.shape
        or not own.known.items() <= wanted.known.items()
        or {*own.known} & {*wanted.controls} != {*own.controls}
    ):
        raise InputError(
            f"predict: this model gives {own.describe_solution()} from the inputs "
            f"{own.known}, and the problem has {wanted.solution_shape} and "
            f"{wanted.known}"
        )
    if SOLVED in surrogate.wrapper.input_names:
        raise InputError(
            "predict: this hybrid needs its solver, so train it in a study"
        )
    if record.given_frames != task.given_frames and record.training.form:
        raise InputError(f"given_frames: this model starts from {record.given_frames}")
    return SurrogateMethod(surrogate)


def on_meshes(
    surrogate: Surrogate, record: ModelRecord, problem: Problem, rung: str | None
) -> Method:
    """The same on a problem with meshes, by default at the rung of its own study."""
    own, wanted = surrogate.layout, problem.layout
    if own.is_quantity and own.channels != problem.task().layout.channels:
        raise InputError(
            f"predict: this model gives only {', '.join(own.channels)}; set the "
            "problem's `quantity` to that"
        )
    fits = own.is_quantity or (own.mesh and own.shape[:2] == wanted.shape[:2])
    if not (fits and own.known.keys() <= {POINTS, PRESENT, *wanted.known}):
        raise InputError(
            f"predict: this model gives {', '.join(own.channels)} from "
            f"{list(own.known)}, which does not fit this problem's meshes"
        )
    ladder = problem.ladder()
    name = rung or record.training.form.get("mesh") or ladder.reference.name
    mesher = problem.mesher(ladder.rung(name))
    return of_surrogate(SurrogateMethod(surrogate), mesher)
