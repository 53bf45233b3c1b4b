"""A study with its names resolved: each problem, and the models to be trained on it."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax

from jaxbreak.analysis.allocation import MOST_ON_DATA, MOST_ON_EXISTING_DATA
from jaxbreak.core import limits
from jaxbreak.core.errors import InputError, unknown, within
from jaxbreak.core.plugins import name_of
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.inverse.problem import InverseProblem
from jaxbreak.models.recipe import Recipe
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.deliver import as_delivered
from jaxbreak.solvers.ladder import Ladder, Rung
from jaxbreak.solvers.problem import Problem, error_identity
from jaxbreak.storage.identity import Identity, digest
from jaxbreak.storage.manifest import label
from jaxbreak.storage.records import Machine
from jaxbreak.study.external import External, declared_by
from jaxbreak.study.spec import AUTO, ModelEntry, ProblemEntry, Study
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.timing import devices

#: A search gives a problem this many times the minutes of each further variant, since
#: the problem pays for the solves and timings that its variants reuse.
_FIRST_PARTS = 3


@dataclass(frozen=True)
class Configuration:
    """A model at one point of its hyperparameter sweep.

    Attributes:
        model: Its label in the study.
        name: A built-in name, or `module:object`.
        key: A digest of all that determines its training.
        inference_key: A digest of what it computes, whatever its weights.
        source: The rung that makes its training data, if not the reference.
        corrected: The rung whose output it corrects afterwards.
        choice: What a search chose for it, in words.
    """

    model: str
    name: str
    spec: ModelSpec
    key: str
    inference_key: str
    parameters: int
    source: Rung | None = None
    corrected: Rung | None = None
    choice: str = ""

    @property
    def rungs(self) -> list[Rung]:
        """The rungs besides the reference that its training data need."""
        return [rung for rung in (self.source, self.corrected) if rung]

    @property
    def title(self) -> str:
        return f"{self.model} ({self.choice})" if self.choice else self.model


@dataclass(frozen=True)
class Setup:
    """One problem of a study, before anything is measured.

    Attributes:
        study: The study, with this problem's overrides in force.
        external_models: The models that were trained elsewhere.
        inverse: The inverse problem, if the study poses one.
        node: Where the jobs run, if not on this machine.
        revisions: The version that `study.probe` recognised of each opaque solver, by
            the rung's name, and of each external model, by its `revision_name`.
        identities: The identity of each rung, by its name. Each is computed once, so
            that a file edited during a run changes only the next run.
        origin: The number of the study's entry that it is, or is a variant of.
        variant: Its name among the variants that share that entry's solves, if any.
        share: Its fraction of a search's minutes, which those variants divide.
    """

    study: Study
    entry: ProblemEntry
    problem: Problem
    ladder: Ladder
    configurations: tuple[Configuration, ...]
    external_models: tuple[External, ...] = ()
    inverse: InverseProblem | None = None
    node: Machine | None = None
    revisions: Mapping[str, str] = field(default_factory=dict)
    identities: dict[str, Identity] = field(default_factory=dict)
    origin: int = 0
    variant: str = ""
    share: float = 1

    @property
    def label(self) -> str:
        return label(self.entry.shown, self.entry.variant)

    @property
    def is_brief(self) -> bool:
        """Whether each stage is only to be exercised, so that rough timings will do."""
        return self.study.scale == "smoke"

    @cached_property
    def task(self) -> TrajectoryTask:
        return self.problem.task(self.study.given_frames)

    @property
    def externals(self) -> list[External]:
        """The external models, each with its present revision."""
        return [
            replace(one, revision=self.revisions.get(one.revision_name, ""))
            for one in self.external_models
        ]

    @cached_property
    def scoring(self) -> list[Any]:
        """What a score depends on besides the method and the reference, if anything."""
        # The counts decide which of a data set's samples are held out.
        held_out = () if self.problem.available is None else self.study.held_out
        return [*self.problem.scoring(), *held_out, *error_identity(self.task)]

    @property
    def most_on_data(self) -> float:
        """The largest share of a budget that may be spent on data."""
        return MOST_ON_DATA if self.problem.available is None else MOST_ON_EXISTING_DATA

    @property
    def most_trajectories(self) -> int:
        """The most trajectories that a training set may have."""
        return min(self.study.max_trajectories, self.problem.available or 2**63)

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

    def try_out(self) -> None:
        """Refuse what a few quick solves show to be wrong, before any job begins."""
        self.problem.try_out()
        if self.inverse:
            self.inverse.try_out()

    def identity(self, rung: Rung) -> Identity:
        if rung.name not in self.identities:
            self.identities[rung.name] = self.problem.identity(rung)
        return self.identities[rung.name]

    def rung_key(self, rung: Rung) -> str:
        """A digest of what a rung computes, including its probed revision.

        An opaque rung that was not probed is taken to change with any rung that was.
        """
        of_models = {one.revision_name for one in self.external_models}
        probed = sorted(
            r for name, r in self.revisions.items() if name not in of_models
        )
        identity = self.identity(rung)
        revision = self.revisions.get(rung.name) or (identity.opaque and probed)
        return digest(identity.digest, revision or None)

    @cached_property
    def data_key(self) -> str:
        """The key of the reference's trajectories."""
        return self.data_key_of(self.ladder.reference)

    def data_key_of(self, rung: Rung) -> str:
        return digest(self.rung_key(rung), self.study.data_seed, self.machine.toolchain)

    @cached_property
    def context_key(self) -> str:
        """A digest of the trajectories and the machine. It is in every job's key."""
        return digest(self.data_key, self.machine.identity)

    def computations(self) -> dict[str, str]:
        """The key of each solver and model that the study names, by a phrase for it."""
        reference, *others = self.named_rungs
        keys = {"the reference solver": self.rung_key(reference)}
        keys |= {f"rung {rung.name}": self.rung_key(rung) for rung in others}
        for model, own in itertools.groupby(self.configurations, lambda c: c.model):
            keys[f"model {model}"] = digest([one.key for one in own])
        return keys | {one.revision_name: one.key for one in self.external_models}


def resolve(study: Study) -> list[Setup]:
    """Build every problem and trace every model on it.

    Nothing is solved or trained, and an error names the key of the study at fault.
    """
    # JAX would reuse the trace of a user's function whose globals have changed since.
    jax.clear_caches()
    setups = [one for i in range(len(study.problems)) for one in _variants(study, i)]
    if jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise InputError(
            "jax_enable_x64 is on, but a study races both sides in float32; turn it "
            "off where it is set"
        )
    return setups


def _variants(study: Study, index: int) -> Iterator[Setup]:
    """An entry's problem, and then a variant for each of its quantities."""
    entry = study.problems[index]
    with within(f"problems[{index}]"):
        problem = _problem(study, entry)
        limits.check(problem.layout)
    variants = problem.variants()
    parts = _FIRST_PARTS + len(variants)
    yield replace(_setup(study, index, entry, problem), share=_FIRST_PARTS / parts)
    for name, variant in variants.items():
        label = name if entry.variant == "main" else f"{entry.variant}, {name}"
        setup = _setup(study, index, entry.replace(variant=label), variant)
        yield replace(setup, variant=name, share=1 / parts)


def _setup(study: Study, index: int, entry: ProblemEntry, problem: Problem) -> Setup:
    own, layout = study.of(entry), problem.layout
    if study.given_frames > max(layout.frames, 1):
        raise InputError(
            f"given_frames: {entry.shown} has {layout.frames} frames, so none would be "
            "scored"
        )
    if problem.available is None:
        own.require_time_to_train()
    with within(f"inverse on {entry.shown}"):
        inverse = _inverse(own, problem)
    setup = Setup(
        own, entry, problem, problem.ladder(), (), inverse=inverse, origin=index
    )
    fixed, externals = [], []
    for i, model in enumerate(own.models):
        place = f"models[{i}] on {entry.shown}"
        with within(place):
            declared = declared_by(model)
        if not (declared or model.name == AUTO):
            own.require_budgets()
        with within(place):
            if inverse:
                _require_invertible(model, is_external=bool(declared))
            if declared:
                tests = own.test_trajectories
                externals.append(
                    External.of(model, declared, setup.task, tests, problem)
                )
            elif not model.is_searched:
                fixed += configurations(model, setup)
            elif model.name != AUTO:  # any rung shows whether the rest is right
                some_rung = (setup.ladder.candidates() or [setup.ladder.reference])[0]
                configurations(model.replace(rung=some_rung.name), setup, is_trial=True)
    with within(f"problems[{index}]"):
        for rung in setup.named_rungs:
            setup.identity(rung)
        _ = setup.scoring
    return replace(setup, configurations=tuple(fixed), external_models=tuple(externals))


def _inverse(study: Study, problem: Problem) -> InverseProblem | None:
    if study.inverse is None:
        return None
    if study.given_frames > 1:
        raise InputError(
            "given_frames: an inversion has no true frames to hand a surrogate; leave "
            "this at 1"
        )
    return InverseProblem.of(problem, study.inverse, study.data_seed)


def _require_invertible(model: ModelEntry, is_external: bool) -> None:
    if is_external:
        raise InputError(
            "an inversion needs the model's gradients, which an external model does "
            "not give; race it in a study without `inverse`"
        )
    if model.name == AUTO:
        raise InputError(
            "auto searches by the forward error alone; with `inverse`, name the models"
        )


def _problem(study: Study, entry: ProblemEntry) -> Problem:
    """Build an entry's problem, with the choices of `error` and `deliver` applied.

    The entry's choice comes first, then the problem's own, and then the study's.
    """
    problem = problems.resolve(entry.name, study.scale, entry.options)
    own = study.of(entry)
    chosen = {
        key: getattr(own, key)
        for key in ("error", "deliver")
        if getattr(own, key) is not None
        and (
            key in entry.overrides
            or getattr(problem, key) == Problem.model_fields[key].default
        )
    }
    problem = problem.replace(**chosen) if chosen else problem
    return as_delivered(problem.holding_out(*own.held_out))


def configurations(
    entry: ModelEntry, setup: Setup, is_choice: bool = False, is_trial: bool = False
) -> list[Configuration]:
    """A configuration for each point of a model's sweep.

    A swept name is an option if the model takes it, or else part of its form or recipe.

    Args:
        is_choice: Whether a search proposed this entry.
        is_trial: Whether its rung is a stand-in, which may not suit its options.
    """
    option_names = models.option_names(entry.name)
    others = Form.model_fields.keys() | Recipe.model_fields.keys()
    for name in entry.sweep.keys() - option_names - others:
        raise InputError(f"sweep: {unknown('key', name, [*option_names, *others])}")
    for name in (entry.options.keys() - option_names) & others:
        place = "under `recipe`" if name in Recipe.model_fields else "beside `name`"
        raise InputError(f"options: {name!r} belongs {place}")
    for name in entry.sweep.keys() & {*entry.options, *entry.recipe, *entry.form.given}:
        raise InputError(
            f"sweep: {name!r} is also set to one value; keep one of the two"
        )
    found = []
    for values in itertools.product(*entry.sweep.values()):
        options, recipe = dict(entry.options), dict(entry.recipe)
        form = entry.form.given
        for name, value in zip(entry.sweep, values, strict=True):
            rest = form if name in Form.model_fields else recipe
            (options if name in option_names else rest)[name] = value
        if is_trial:
            options.pop("recovery", None)
        one = _configuration(entry, setup, options, recipe, Form(**form))
        chosen = options | form | {k: v for k, v in recipe.items() if k == "unroll"}
        settings = [f"{name}={value}" for name, value in chosen.items()]
        choice = ", ".join([one.name] * (one.name != one.model) + settings)
        found.append(replace(one, choice=choice) if is_choice else one)
    return found


def _configuration(
    entry: ModelEntry,
    setup: Setup,
    options: Mapping[str, Any],
    recipe: Mapping[str, Any],
    form: Form,
) -> Configuration:
    study, problem, ladder = setup.study, setup.problem, setup.ladder
    if (study.given_frames - 1) % form.stride:
        raise InputError(
            f"stride: should divide the {study.given_frames - 1} frames that are given "
            "after frame 0"
        )
    with within("train_on"):
        source = ladder.rung(form.train_on) if form.train_on else None
    if source and source.name == ladder.reference.name:
        source, form = None, form.replace(train_on=None)
    if form.corrections and not source:
        raise InputError("corrections: name the cheaper rung to correct, in `train_on`")
    spec = models.resolve(
        entry.name, study.scale, problem.layout, options, recipe, form, problem
    )
    parameters = spec.check()
    corrected = ladder.rung(form.rung) if form.rung and not spec.solver_key else None
    if corrected and setup.inverse:
        raise InputError(
            "rung: a hybrid that corrects a finished solution has no gradient through "
            "its solver; leave this out, or race it in a study without `inverse`"
        )
    return Configuration(
        entry.shown,
        name_of(entry.name),
        spec,
        spec.training_key,
        spec.inference_key,
        parameters,
        source,
        corrected,
    )
