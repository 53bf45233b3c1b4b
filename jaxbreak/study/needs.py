"""The disk and memory that a study needs, and its refusal where they are certain not to
suffice.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxbreak.core.errors import InputError
from jaxbreak.report.numbers import size
from jaxbreak.storage.records import Memory
from jaxbreak.study.arena import Arena, Candidate
from jaxbreak.study.plan import Plan

# Of the weights on each device: themselves, two moments and a gradient.
_TRAINING_COPIES = 4
# Of a trajectory for each device: on it, on the host, the truth and the difference.
_SCORING_COPIES = 4


def training_bytes(candidate: Candidate) -> int:
    """On each device, before activations."""
    return 4 * _TRAINING_COPIES * candidate.parameters


def scoring_bytes(arena: Arena, devices: int) -> int:
    return _SCORING_COPIES * devices * arena.problem.layout.nbytes


def check(plans: Sequence[Plan], folder: Path) -> None:
    """By what is known so far: the training data's size follows from the first stage's
    timings.
    """
    for plan in plans:
        machine = plan.arena.machine
        check_memory(plan.arena, machine.memory, machine.hardware.devices)
        plan.check_budgets()
    data = sum(
        {
            plan.arena.trajectories: plan.lacking() * plan.arena.problem.layout.nbytes
            for plan in plans
        }.values()
    )
    checkpoints = sum(
        4 * run.candidate.parameters
        for plan in plans
        for run in plan.runs()
        if not run.done
    )
    if data + checkpoints > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{folder} has {size(free)} free, and the study needs {size(data)} more "
            f"for trajectories and {size(checkpoints)} for checkpoints; lower "
            "max_trajectories, test_trajectories or the budgets, or choose another "
            "folder"
        )


def check_memory(arena: Arena, memory: Memory, devices: int) -> None:
    if (needed := scoring_bytes(arena, devices)) > memory.host:
        raise InputError(
            f"{arena.label}: scoring needs {size(needed)}, and the machine has "
            f"{size(memory.host)}; lower the problem's frames or its stored grid"
        )
    for candidate in arena.candidates:
        if (needed := training_bytes(candidate)) > memory.device:
            raise InputError(
                f"{candidate.model} on {arena.label}: its {candidate.parameters:,} "
                f"parameters need {size(needed)} on each device to train, and a "
                f"device has {size(memory.device)}; make it smaller under `options`"
            )
