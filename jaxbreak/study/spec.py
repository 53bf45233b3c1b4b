"""A study as its user declares it, in a TOML file or in Python."""

import math
import tomllib
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from jaxbreak.analysis.allocation import MOST_ON_DATA
from jaxbreak.core import limits
from jaxbreak.core.errors import InputError, within
from jaxbreak.core.layout import Scale
from jaxbreak.core.measurement import CostKind
from jaxbreak.core.plugins import name_of
from jaxbreak.core.settings import Settings, Several
from jaxbreak.inverse.settings import Inverse
from jaxbreak.surrogates.external import ExternalModel, label_of
from jaxbreak.surrogates.form import Form

#: The model that stands for a search among all the others.
AUTO = "auto"
#: The model whose options are those of an `ExternalModel`.
EXTERNAL = "external"

_SHARE_LIMIT = (
    f"should be less than or equal to {MOST_ON_DATA}, or to 1 for data that exist"
)


# A key with this mark is written to a manifest only if it is set, so that older
# manifests compare equal.
_IF_SET = Field(exclude_if=lambda value: value is None)


def _share(value: float) -> float:
    if value > 1:
        raise InputError(f"{_SHARE_LIMIT}, not {value:g}")
    return value


Seed: TypeAlias = Annotated[int, Field(ge=0, lt=2**31)]
Shares: TypeAlias = Annotated[
    Several[Annotated[PositiveFloat, AfterValidator(_share)]], Field(min_length=1)
]
#: A name, an object, or `module:object`, which is looked up beside the study file once
#: the study runs.
Named: TypeAlias = Annotated[Any, PlainSerializer(lambda x: x and name_of(x))]
Label: TypeAlias = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


class _Entry(Settings):
    """What problems and models have in common.

    Args:
        name: A built-in name (see `jaxbreak list`); or `module:object`, which is looked
            up beside the study file and then in the working directory; or, in Python,
            the object itself.
        label: Its name in the results.
        options: The problem's settings, or the model's arguments.
    """

    name: Annotated[Any, PlainSerializer(name_of)]
    label: Label | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _no_key_of_the_study(cls, values: Any) -> Any:
        """Refuse one of the study's own keys inside a problem's or model's table.

        In TOML, a line added at the end of the file lands in the last table.
        """
        for key in values if isinstance(values, dict) else ():
            if key in Study.model_fields and key not in cls.model_fields:
                raise InputError(
                    f"{key!r} belongs at the top of the file, above the first [[table]]"
                )
        return values

    @property
    def shown(self) -> str:
        if isinstance(self.name, ExternalModel):
            return self.label or self.name.label
        if self.name == EXTERNAL and not self.label:
            return label_of(*map(self.options.get, ("name", "predict", "predictions")))
        return self.label or _bare(self.name)


def _bare(thing: Any) -> str:
    return name_of(thing).rpartition(":")[2].rpartition(".")[2]


class _AutoOptions(Settings):
    """The options of `auto`."""

    minutes: PositiveFloat = 10


class ModelEntry(Form, _Entry):
    """A model in a study.

    Args:
        recipe: Changes to how it is trained, with the keys of `Recipe`.
        sweep: Lists of values for options, recipe keys or the keys of `Form`. Every
            combination is tried.
    """

    recipe: dict[str, Any] = Field(default_factory=dict)
    sweep: dict[str, Annotated[Several[Any], Field(min_length=1)]] = Field(
        default_factory=dict
    )

    @property
    def keyed_as(self) -> str:
        """An external function's name in keys: the one it was given, or its own."""
        given = (
            vars(self.name) if isinstance(self.name, ExternalModel) else self.options
        )
        is_external = given is not self.options or self.name == EXTERNAL
        if self.label or given.get("name") or not is_external:
            return self.shown
        own = _bare(given.get("predict"))
        return EXTERNAL if own in ("<lambda>", "partial") else own

    @property
    def form(self) -> Form:
        return Form(**{name: getattr(self, name) for name in Form.model_fields})

    @property
    def search(self) -> _AutoOptions:
        with within("options"):
            return _AutoOptions(**self.options)

    @property
    def needs_budgets(self) -> bool | None:
        """Whether the model needs `budgets`.

        It is None for `module:object`, which may prove to be an external model.
        """
        if isinstance(self.name, str) and ":" in self.name:
            return None
        is_external = isinstance(self.name, ExternalModel) or self.name == EXTERNAL
        return not (is_external or self.name == AUTO)

    @property
    def is_searched(self) -> bool:
        """Whether a search chooses the model or its rung, given the measured ladder."""
        has_rung = self.rung or "rung" in self.sweep
        return self.name == AUTO or (self.name == "learned_solver" and not has_rung)

    @model_validator(mode="after")
    def _auto_chooses(self) -> Self:
        if self.name == AUTO and self.search:
            for key in [*self.form.given, *self.recipe, *self.sweep]:
                raise InputError(f"{key}: auto chooses that itself")
        return self


def _entries(value: Any) -> list[Any]:
    """A name alone stands for an entry, and an entry alone for a list of one."""
    items = value if isinstance(value, list | tuple) else [value]
    return [
        item if isinstance(item, dict | _Entry) else {"name": item} for item in items
    ]


class ProblemEntry(_Entry):
    """A problem in a study. Each key after `variant` overrides the study's.

    Args:
        variant: A name that tells two settings of one problem apart.
        models: This problem's models.
        budgets: Its budgets.
        larger_budgets: Its larger budgets.
        data_shares: Its data shares.
        test_trajectories: Its number of test trajectories.
        validation_trajectories: Its number of validation trajectories.
        target_error: Its target error.
        solves: Its number of solves.
        error: How it is scored.
        deliver: What is scored.
        cost: What its costs are.
        inverse: Its inverse problem.
    """

    variant: Label = "main"

    # These override the study's.
    models: Annotated[
        Annotated[tuple[ModelEntry, ...], BeforeValidator(_entries)] | None, _IF_SET
    ] = None
    budgets: Several[PositiveFloat] | None = None
    larger_budgets: Several[PositiveFloat] | None = None
    data_shares: Shares | None = None
    test_trajectories: PositiveInt | None = None
    validation_trajectories: PositiveInt | None = None
    target_error: PositiveFloat | None = None
    solves: Annotated[float, Field(ge=1)] | None = None
    error: Named = None
    deliver: Named = None
    cost: Annotated[CostKind | None, _IF_SET] = None
    inverse: Annotated[Inverse | None, _IF_SET] = None

    @property
    def shown(self) -> str:
        own = getattr(self.name, "default_label", None)  # on a class, a property
        return own if isinstance(own, str) and not self.label else super().shown

    @property
    def stored_labels(self) -> tuple[str, str]:
        """What a folder may call it. Release 0.1.0 named an object by its class."""
        return self.shown, self.label or _bare(self.name)

    @property
    def overrides(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self
            if name in Study.model_fields and value is not None
        }


class Study(Settings):
    """Every model, trained at every budget on every problem.

    The arguments are also the keys of a study file. A list of one may be written as its
    value.

    Args:
        problems: Names or tables (`ProblemEntry`). In Python, objects work too.
        models: Likewise (`ModelEntry`). Without models, only the ladders are measured.
        budgets: The seconds for data and training together. Every data share and swept
            setting is tried at each. External models and `auto` need none.
        larger_budgets: Budgets at which only one model is trained, with an amount of
            data extrapolated from at least two `budgets`.
        data_shares: The fractions of a budget to spend on data, up to 0.9, or up to 1
            for data that exist. Shares that buy the same data run once.
        scale: The size of built-in problems and models: `smoke` to check that a study
            runs, `small` for a CPU, or `paper`.
        seeds: Every training run is repeated for each of these, on the same data.
        target_error: The error that you need. The ladder is refined there, and `auto`
            and `learned_solver` aim at it.
        solves: The number of solves whose total cost `auto` minimises.
        error: How both sides are scored, if not as is usual for the problem. A
            problem's own choice comes first.
        deliver: What both sides must produce, if not all `"frames"`.
        cost: `"throughput"`, or `"latency"` for [one solve alone](deploying.md).
        inverse: A table (`Inverse`) that asks for a race of whole inversions too.
        data_seed: Selects other training, validation and test trajectories.
        given_frames: How many true frames a surrogate starts from. Those after frame 0
            are charged to its inference.
        test_trajectories: How many are scored. The worst case grows with this number.
        validation_trajectories: How many are used to choose data shares and
            hyperparameters.
        max_trajectories: The most training trajectories.
        data_memory_gb: Training data beyond this size are streamed from disk.
        checkpoint_every_s: The most training that an interruption can lose.
        title: The report's title.
        axis: The report's name for what differs from problem to problem.
    """

    title: str = "Breakeven complexity"
    axis: str = "problem"
    scale: Scale = "small"
    problems: Annotated[
        tuple[ProblemEntry, ...], BeforeValidator(_entries), Field(min_length=1)
    ]
    models: Annotated[tuple[ModelEntry, ...], BeforeValidator(_entries)] = ()
    budgets: Several[PositiveFloat] = ()
    larger_budgets: Several[PositiveFloat] = ()
    data_shares: Shares = (0.05, 0.2, 0.5)
    seeds: Annotated[Several[Seed], Field(min_length=1)] = (0,)
    target_error: PositiveFloat | None = None
    solves: Annotated[float, Field(ge=1)] | None = None
    error: Named = None
    deliver: Named = None
    cost: CostKind = Field("throughput", exclude_if=lambda kind: kind == "throughput")
    inverse: Annotated[Inverse | None, _IF_SET] = None
    data_seed: Seed = 0
    given_frames: PositiveInt = 1
    test_trajectories: PositiveInt = 16
    validation_trajectories: PositiveInt = 8
    max_trajectories: PositiveInt = 200_000
    data_memory_gb: PositiveFloat = 4
    checkpoint_every_s: PositiveFloat = 300

    def of(self, entry: ProblemEntry) -> "Study":
        """The study with one problem's overrides in force."""
        return self.model_copy(update=entry.overrides)

    @property
    def is_latency(self) -> bool:
        return self.cost == "latency"

    @property
    def held_out(self) -> tuple[int, int]:
        """The numbers of test and validation trajectories."""
        return self.test_trajectories, self.validation_trajectories

    def everywhere(self, **keys: Any) -> "Study":
        """The study with these keys in force on all problems, in place of their own."""
        own = dict.fromkeys(keys.keys() & ProblemEntry.model_fields.keys())
        return self.replace(problems=[p.replace(**own) for p in self.problems], **keys)

    def at_cost(self, cost: CostKind | None) -> "Study":
        return self if cost is None else self.everywhere(cost=cost)

    def require_budgets(self) -> None:
        if not self.budgets:
            raise InputError(
                "budgets: give the seconds that each model may spend, such as budgets "
                "= [4, 8]"
            )

    def require_time_to_train(self) -> None:
        """Refuse a data share that leaves too little time to train.

        This applies only to data that have yet to be generated.
        """
        for i, share in enumerate(self.data_shares):
            if share > MOST_ON_DATA:
                raise InputError(f"data_shares[{i}]: {_SHARE_LIMIT}, not {share:g}")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for i, entry in enumerate(self.problems):
            has_own = entry.overrides.keys() & {"budgets", "larger_budgets", "models"}
            with within(f"problems[{i}]") if has_own else nullcontext():
                self.of(entry)._check_budgets()
                _distinct("models", [m.shown for m in self.of(entry).models], "label")
        self._check_limits()
        _distinct(
            "problems", [f"{p.shown} ({p.variant})" for p in self.problems], "variant"
        )
        return self

    def _check_limits(self) -> None:
        limits.at_most(
            limits.TRAINING_TRAJECTORIES,
            self.max_trajectories,
            "trajectories",
            "max_trajectories",
        )
        runs = 0
        for study in map(self.of, self.problems):
            sweeps = [math.prod(map(len, one.sweep.values())) for one in study.models]
            for i, points in enumerate(sweeps):
                limits.at_most(
                    limits.CANDIDATES, points, "combinations", f"models[{i}].sweep"
                )
            for key in ("test_trajectories", "validation_trajectories"):
                limits.at_most(
                    limits.SCORED_TRAJECTORIES, getattr(study, key), "trajectories", key
                )
            runs += sum(sweeps) * len(study.budgets) * len(study.data_shares)
            runs += len(sweeps) * len(study.larger_budgets)
        limits.at_most(
            limits.RUNS,
            runs * len(self.seeds),
            "training runs",
            "budgets, data_shares, seeds and sweeps",
        )

    def _check_budgets(self) -> None:
        if any(model.name == AUTO for model in self.models) and not self.target_error:
            raise InputError(
                "target_error: auto needs the error to aim at, such as target_error = "
                "0.02; without one, the least N* goes to a barely trained model"
            )
        if any(model.needs_budgets for model in self.models):
            self.require_budgets()
        if self.budgets and not self.models:
            raise InputError(
                "models: name a model to spend the budgets on, such as models = "
                '["ffno"]'
            )
        if self.larger_budgets and len(self.budgets) < 2:
            raise InputError(
                "larger_budgets: the power law needs at least two swept `budgets`"
            )
        if self.larger_budgets and min(self.larger_budgets) <= max(self.budgets):
            raise InputError(
                "larger_budgets: each should exceed the largest swept budget, "
                f"{max(self.budgets):g}"
            )


def _distinct(key: str, names: list[str], remedy: str) -> None:
    for i, name in enumerate(names):
        if name in names[:i]:
            raise InputError(
                f"{key}[{i}]: {name} appears twice; give each its own `{remedy}`"
            )


def read(path: Path) -> Study:
    with within(str(path)):
        try:
            return Study(**tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(
                "this is not UTF-8 text, which TOML requires; save it as UTF-8"
            ) from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"this is not valid TOML: {error}") from None
