"""A study with its names resolved: each problem, and the models to be trained on it."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import jax

from jaxbreak.core import limits
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.core.layout import Layout, Scale
from jaxbreak.core.plugins import name_of
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.models.recipe import Recipe
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.ladder import Ladder, Rung
from jaxbreak.solvers.problem import Problem
from jaxbreak.storage.identity import Identity, digest
from jaxbreak.storage.manifest import label
from jaxbreak.storage.records import Machine
from jaxbreak.study.spec import ModelEntry, ProblemEntry, Study
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.timing import devices


@dataclass(frozen=True)
class Configuration:
    """A model at one point of its hyperparameter sweep.

    Attributes:
        model: Its label in the study.
        name: A built-in name, or `module:object`.
        key: Of all that determines its training.
        inference_key: Of what it computes, whatever its weights.
    """

    model: str
    name: str
    spec: ModelSpec
    key: str
    inference_key: str
    parameters: int


@dataclass(frozen=True)
class Setup:
    """One problem of a study, before anything is measured.

    Attributes:
        study: With this problem's overrides in force.
        node: Where the jobs run, if not on this machine.
        revisions: By a rung's name, what a probe made of a solver that is opaque.
        identities: By a rung's name. Each is taken once, so that a file edited during a
            run changes only the next run.
    """

    study: Study
    entry: ProblemEntry
    problem: Problem
    ladder: Ladder
    configurations: tuple[Configuration, ...]
    node: Machine | None = None
    revisions: Mapping[str, str] = field(default_factory=dict)
    identities: dict[str, Identity] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return label(self.entry.shown, self.entry.variant)

    @cached_property
    def task(self) -> TrajectoryTask:
        return self.problem.task(self.study.given_frames)

    @cached_property
    def machine(self) -> Machine:
        return self.node or Machine(
            hardware=devices.hardware(),
            versions=devices.versions(),
            toolchain=self.problem.toolchain(),
            memory=devices.memory(),
        )

    @property
    def named_rungs(self) -> list[Rung]:
        """The reference, and the rungs that are measured whatever the search finds."""
        return [self.ladder.reference, *self.ladder.paper, *self.ladder.listed]

    def identity(self, rung: Rung) -> Identity:
        if rung.name not in self.identities:
            self.identities[rung.name] = self.problem.identity(rung)
        return self.identities[rung.name]

    def rung_key(self, rung: Rung) -> str:
        """A rung that was not probed is taken to change with any that was."""
        revision = self.revisions.get(rung.name) or sorted(self.revisions.values())
        return digest(self.identity(rung).digest, revision or None)

    @cached_property
    def data_key(self) -> str:
        """Of the trajectories."""
        reference = self.rung_key(self.ladder.reference)
        return digest(reference, self.study.data_seed, self.machine.toolchain)

    @cached_property
    def context_key(self) -> str:
        """Of the trajectories and the machine. It is part of every job's key."""
        return digest(self.data_key, self.machine.identity)

    def computations(self) -> dict[str, str]:
        """The key of each solver and model that the study names, by a phrase for it."""
        reference, *others = self.named_rungs
        keys = {"the reference solver": self.rung_key(reference)}
        keys |= {f"rung {rung.name}": self.rung_key(rung) for rung in others}
        for model, own in itertools.groupby(self.configurations, lambda c: c.model):
            keys[f"model {model}"] = digest(
                [configuration.key for configuration in own]
            )
        return keys


def resolve(study: Study) -> list[Setup]:
    """Build every problem and trace every model on it.

    Nothing is computed, and a mistake names its key.
    """
    # JAX would reuse the trace of a user's function whose globals have changed since.
    jax.clear_caches()
    setups = [_setup(study, i, entry) for i, entry in enumerate(study.problems)]
    if jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise InputError(
            "jax_enable_x64 is on, but a study races both sides in float32; turn it "
            "off where it is set"
        )
    return setups


def _setup(study: Study, index: int, entry: ProblemEntry) -> Setup:
    with within(f"problems[{index}]"):
        problem = problems.resolve(entry.name, study.scale, entry.options)
        limits.check(layout := problem.layout)
    if study.given_frames > layout.frames:
        raise InputError(
            f"given_frames: {entry.shown} has {layout.frames} frames, so none would be "
            "scored"
        )
    configurations = []
    for i, model in enumerate(study.models):
        with within(f"models[{i}] on {entry.shown}"):
            configurations += _configurations(model, study.scale, layout)
    setup = Setup(
        study.of(entry), entry, problem, problem.ladder(), tuple(configurations)
    )
    with within(f"problems[{index}]"):
        for rung in setup.named_rungs:
            setup.identity(rung)
    return setup


def _configurations(
    entry: ModelEntry, scale: Scale, layout: Layout
) -> list[Configuration]:
    """A swept name is an option if the model takes it, or else part of the recipe."""
    option_names = models.option_names(entry.name)
    recipe_names = Recipe.model_fields.keys()
    for name in entry.sweep.keys() - option_names - recipe_names:
        raise InputError(
            f"sweep: {unknown('key', name, [*option_names, *recipe_names])}"
        )
    for name in (entry.options.keys() - option_names) & recipe_names:
        raise InputError(f"options: {name!r} belongs under `recipe`")
    for name in entry.sweep.keys() & (entry.options.keys() | entry.recipe.keys()):
        raise InputError(
            f"sweep: {name!r} is also set to one value; keep one of the two"
        )
    configurations = []
    for values in itertools.product(*entry.sweep.values()):
        options, recipe = dict(entry.options), dict(entry.recipe)
        for name, value in zip(entry.sweep, values, strict=True):
            (options if name in option_names else recipe)[name] = value
        spec = models.resolve(entry.name, scale, layout, options, recipe)
        parameters = spec.check()
        configurations.append(
            Configuration(
                entry.shown,
                name_of(entry.name),
                spec,
                spec.training_key,
                spec.inference_key,
                parameters,
            )
        )
    return configurations
