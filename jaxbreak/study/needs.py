"""The disk and memory that a study needs, and its refusal where they are short."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Memory
from jaxbreak.report.numbers import size
from jaxbreak.study.jobs.training import Train
from jaxbreak.study.plan.ledger import Ledger
from jaxbreak.study.plan.sweep import Sweep
from jaxbreak.study.setup import Configuration, Setup

# Training holds this many copies of the weights on each device: the weights themselves,
# two moments and a gradient.
_TRAINING_COPIES = 4
# Scoring holds this many copies of a trajectory for each device: one on the device, one
# on the host, the truth and the difference.
_SCORING_COPIES = 4
# A solver holds this many copies of its state, for its stages, its coefficients and the
# work space of its transforms.
_SOLVER_COPIES = 12


def training_bytes(configuration: Configuration) -> int:
    """The memory that training needs on each device, not counting activations."""
    return 4 * _TRAINING_COPIES * configuration.parameters


def scoring_bytes(setup: Setup, devices: int) -> int:
    return _SCORING_COPIES * devices * setup.problem.layout.nbytes


def solver_bytes(setup: Setup) -> int:
    """The memory that the reference solver needs on each device."""
    return 4 * _SOLVER_COPIES * setup.problem.state_values


def shared_bytes(needs: Iterable[tuple[str, int]]) -> int:
    """Add up the sizes of data sets. Those of one key share their trajectories."""
    largest: dict[str, int] = {}
    for key, count in needs:
        largest[key] = max(count, largest.get(key, 0))
    return sum(largest.values())


def check(ledgers: Sequence[Ledger], folder: Path) -> list[Train]:
    """Refuse a study that lacks memory or disk space, or whose budgets are too small.

    The size of the training data is known only once the first stage has timed a solve.
    It returns the training runs that are foreseen.
    """
    lacking, foreseen = [], []
    for ledger in ledgers:
        setup, machine = ledger.setup, ledger.setup.machine
        check_memory(setup, machine.memory, machine.hardware.devices)
        (sweep := Sweep(setup, ledger.folder, ledger.chosen)).check_budgets()
        runs, unsolved = sweep.foreseen(), ledger.calibration.unsolved
        count = sum(job.lacking() for job in sweep.data(runs))
        count += unsolved("test", setup.study.test_trajectories)
        count += unsolved("validation", setup.study.validation_trajectories)
        lacking.append((setup.data_key, count * setup.task.sample_bytes))
        foreseen += runs
    checkpoints = sum(4 * run.configuration.parameters for run in foreseen)
    data = shared_bytes(lacking)
    if data + checkpoints > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{folder} has {size(free)} free, and the study needs {size(data)} more "
            f"for trajectories and {size(checkpoints)} for checkpoints; lower "
            "max_trajectories, test_trajectories or the budgets, or choose another "
            "folder"
        )
    return foreseen


def check_memory(setup: Setup, memory: Memory, devices: int) -> None:
    if (needed := scoring_bytes(setup, devices)) > memory.host:
        raise InputError(
            f"{setup.label}: scoring needs {size(needed)}, and the machine has "
            f"{size(memory.host)}; lower the problem's frames or its stored grid"
        )
    for configuration in setup.configurations:
        if (needed := training_bytes(configuration)) > memory.device:
            model, parameters = configuration.model, configuration.parameters
            raise InputError(
                f"{model} on {setup.label}: its {parameters:,} parameters need "
                f"{size(needed)} on each device to train, and a device has "
                f"{size(memory.device)}; make it smaller under `options`"
            )
    if (needed := solver_bytes(setup)) > memory.device:
        raise InputError(
            f"{setup.label}: the reference solver needs about {size(needed)} on each "
            f"device, and a device has {size(memory.device)}; lower its grid"
        )
