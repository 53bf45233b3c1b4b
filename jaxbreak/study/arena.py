"""A study with its names resolved and checked: each problem with the models that will
race its solver.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import jax

from jaxbreak.core import limits
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.core.layout import Layout, Scale
from jaxbreak.models import registry as models
from jaxbreak.models.blueprint import Blueprint
from jaxbreak.models.recipe import Recipe
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import Problem
from jaxbreak.storage.fingerprint import fingerprint
from jaxbreak.storage.records import Machine, label
from jaxbreak.study.spec import ModelEntry, ProblemEntry, Study
from jaxbreak.timing import devices

# In every job's key: raise it when a change to jaxbreak makes earlier records unfit for
# reuse.
_METHOD = 1


@dataclass(frozen=True)
class Candidate:
    """A model at one point of its hyperparameter sweep."""

    model: str
    blueprint: Blueprint
    key: str
    parameters: int


@dataclass(frozen=True)
class Arena:
    study: Study  # with this problem's overrides in force
    entry: ProblemEntry
    problem: Problem
    candidates: tuple[Candidate, ...]
    # Of the trajectories; taken once, so that a file edited during a run changes only
    # the next run.
    key: str
    ladder_key: str  # of the candidate rungs
    node: Machine | None = None  # where the jobs run, if not on this machine

    @cached_property
    def machine(self) -> Machine:
        return self.node or Machine(
            hardware=devices.hardware(),
            versions=devices.versions(),
            toolchain=self.problem.toolchain(),
            memory=devices.memory(),
        )

    @property
    def label(self) -> str:
        return label(self.entry.shown, self.entry.variant)

    @property
    def trajectories(self) -> str:
        """Their place in a run folder.

        Those of a self-timed solver hold times, which belong to one installation.
        """
        if not self.problem.self_timed:
            return f"trajectories/{self.key}"
        return f"trajectories/{fingerprint(self.key, self.machine.hardware, self.machine.toolchain)}"

    @property
    def test_trajectories(self) -> int:
        return self.study.test_trajectories


def resolve(study: Study) -> list[Arena]:
    """Build every problem and trace every model on it.

    Nothing is computed, and a mistake names its key.
    """
    # JAX would reuse the trace of a user's function whose globals have changed since.
    jax.clear_caches()
    arenas = []
    for i, entry in enumerate(study.problems):
        with within(f"problems[{i}]"):
            problem = problems.resolve(entry.name, study.scale, entry.options)
            limits.check(problem.layout)
        if study.given_frames > problem.layout.frames:
            raise InputError(
                f"given_frames: {entry.shown} has {problem.layout.frames} frames, so "
                "none would be scored"
            )
        candidates = []
        for j, model in enumerate(study.models):
            with within(f"models[{j}] on {entry.shown}"):
                candidates += _candidates(model, study.scale, problem.layout)
        rungs = [
            [rung.name for rung in family]
            for family in (problem.paper_rungs(), *problem.families())
        ]
        keys = (
            fingerprint(_METHOD, problem.identity(), study.data_seed),
            fingerprint(rungs),
        )
        arenas.append(Arena(study.of(entry), entry, problem, tuple(candidates), *keys))
    if jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise InputError(
            "jax_enable_x64 is on, but a study races both sides in float32; turn it "
            "off where it is set"
        )
    return arenas


def _candidates(entry: ModelEntry, scale: Scale, layout: Layout) -> list[Candidate]:
    """A swept name is an option if the model takes it, or else part of the recipe."""
    options = models.option_names(entry.name)
    for name in entry.sweep.keys() - options - Recipe.model_fields.keys():
        raise InputError(
            f"sweep: {unknown('key', name, [*options, *Recipe.model_fields])}"
        )
    for name in (entry.options.keys() - options) & Recipe.model_fields.keys():
        raise InputError(f"options: {name!r} belongs under `recipe`")
    for name in entry.sweep.keys() & (entry.options.keys() | entry.recipe.keys()):
        raise InputError(
            f"sweep: {name!r} is also set to one value; keep one of the two"
        )
    candidates = []
    for values in itertools.product(*entry.sweep.values()):
        swept = dict(zip(entry.sweep, values, strict=True))
        blueprint = models.resolve(
            entry.name,
            scale,
            layout,
            entry.options
            | {name: value for name, value in swept.items() if name in options},
            entry.recipe
            | {name: value for name, value in swept.items() if name not in options},
        )
        parameters = blueprint.check()
        candidates.append(
            Candidate(entry.shown, blueprint, fingerprint(blueprint), parameters)
        )
    return candidates
