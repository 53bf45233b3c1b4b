"""Go on in a folder of an earlier release: with its error, its data and its weights.

Nothing is moved or deleted: new records point at the old arrays and checkpoints. Only
built-in names qualify, since format 1 does not say what a user's own code computed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxbreak.core.plugins import plain
from jaxbreak.core.scoring import POOLED, WORST_CHANNEL
from jaxbreak.models.recipe import Recipe
from jaxbreak.solvers.registry import PROBLEMS
from jaxbreak.storage import format_1, records
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.format_1 import RunRecord
from jaxbreak.storage.manifest import Manifest, ProblemSummary
from jaxbreak.study.jobs.data import TimeGeneration
from jaxbreak.study.jobs.measure import ScoreMethod
from jaxbreak.study.jobs.training import ModelSubject, Train
from jaxbreak.study.plan.sweep import Sweep
from jaxbreak.study.setup import Configuration, Setup, resolve
from jaxbreak.study.spec import ProblemEntry, Study


def with_stored_error(
    study: Study, setups: list[Setup], folder: RunFolder, say: Callable[[str], None]
) -> tuple[Study, list[Setup]]:
    """Keep the pooled error on each problem that was scored so, and names no other."""
    if not (folder.path / "manifest.json").is_file():
        return study, setups
    stored = map(ProblemSummary.model_validate, folder.manifest().entries)
    pooled = {
        (x.problem, x.variant, x.layout.channels) for x in stored if x.error == POOLED
    }
    entries = list(study.problems)
    for setup in setups:
        is_default = setup.task.error == WORST_CHANNEL and not setup.problem.error
        own = setup.entry.variant, setup.task.layout.channels
        if is_default and any((x, *own) in pooled for x in setup.entry.stored_labels):
            entries[setup.origin] = study.problems[setup.origin].replace(error=POOLED)
            say(
                f"{setup.label}: this folder scores all channels together, so large "
                f'ones hide small ones; to mend that, set error = "{WORST_CHANNEL}".'
            )
    if all(new is old for new, old in zip(entries, study.problems, strict=True)):
        return study, setups
    study = study.replace(problems=entries)
    return study, resolve(study)


def carry_over(setups: Sequence[Setup], new: Manifest, folder: RunFolder) -> int:
    """Adopt all that these problems can reuse, and count the training runs adopted.

    Doing so again, also after an interruption, does no harm.
    """
    count = 0
    for old in [folder.manifest(), *folder.earlier_manifests()]:
        entries = old.entries if old.format == 1 else ()
        for entry in map(format_1.Entry.model_validate, entries):
            for setup in setups:
                if _same_trajectories(old, entry, new, setup):
                    folder.adopt_trajectories(setup.data_key, entry.trajectories)
                    count += _Adoption(Sweep(setup, folder), old, entry).runs(new)
    return count


def _same_trajectories(
    old: Manifest, entry: format_1.Entry, new: Manifest, setup: Setup
) -> bool:
    declared = (ProblemEntry(**one) for one in old.study["problems"])
    was = next(
        one
        for one in declared
        if (one.shown, one.variant) == (entry.problem, entry.variant)
    )
    options = plain(setup.entry.options)
    own_code = any(":" in str(options.get(k)) for k in ("stepper", "initial_function"))
    libraries = ["exponax", *setup.machine.toolchain]
    return (
        was.name in PROBLEMS
        and not own_code
        and (was.name, was.options) == (setup.entry.name, options)
        and all(old.study[key] == new.study[key] for key in ("scale", "data_seed"))
        and all(old.versions.get(name) == new.versions[name] for name in libraries)
    )


class _Adoption:
    """The training runs of one problem of a format-1 manifest, for one plan."""

    def __init__(self, sweep: Sweep, old: Manifest, entry: format_1.Entry) -> None:
        self._sweep, self._old, self._entry = sweep, old, entry
        self._setup, self._folder = sweep.setup, sweep.folder

    def runs(self, new: Manifest) -> int:
        """Adopt the training runs that the plan can reuse, and count them.

        The cost of a trajectory and the step times are adopted first, since runs are
        planned from them.
        """
        setup, folder, sweep = self._setup, self._folder, self._sweep
        same_costs = self._old.versions["jaxlib"] == new.versions["jaxlib"]
        same_task = self._entry.given_frames == setup.study.given_frames
        if not (same_costs and same_task and folder.has(self._entry.generation)):
            return 0
        if not folder.has(price := TimeGeneration(setup, folder).price_key):
            seconds = folder.read(self._entry.generation, records.Generation).seconds
            folder.write(price, records.Seconds(seconds=seconds))
        found = {c.key: self._runs_of(c) for c in setup.configurations}
        for step in sweep.steps():
            if (runs := found[step.configuration.key]) and not step.done:
                seconds = min(run.train_s / run.steps for run in runs)
                folder.write(step.key, records.Seconds(seconds=seconds))

        adopted = set()
        for job, runs in self._wanted(found):
            for run in (run for run in runs if self._stands_for(run, job)):
                self._adopt(run, job)
                adopted.add(run.checkpoint)
        return len(adopted)

    def _wanted(
        self, found: Mapping[str, list[RunRecord]]
    ) -> Iterator[tuple[Train, list[RunRecord]]]:
        """Each job that the plan may ask for, with the old runs that might serve."""
        for planned in (self._sweep.swept, self._sweep.extrapolated):
            yield from ((job, found[job.configuration.key]) for job in planned())
        # The power law can ask for these only once the sweep has been scored afresh.
        for one in self._setup.configurations:
            for run in found[one.key]:
                allocation = run.budget_s, None, run.n_train, run.seed
                yield Train(self._setup, self._folder, one, *allocation), [run]

    def _runs_of(self, configuration: Configuration) -> list[RunRecord]:
        """The format-1 training runs of this configuration.

        They include those that ended after the latest manifest was last written.
        """
        spec, folder, runs = configuration.spec, self._folder, []
        settings = plain(spec.options), plain(spec.recipe.model_dump())
        start = spec.start.checkpoint if spec.start else None
        (now,) = (m for m in self._setup.study.models if m.shown == configuration.model)
        agenda = folder.agenda().jobs if self._old == folder.manifest() else ()
        models = zip(self._old.study["models"], self._entry.runs.items(), strict=True)
        for declared, (label, keys) in models:
            title = f"{self._entry.label}: train {label} for"
            is_alike = declared["name"] == spec.built_in and not spec.form.given
            latest = [job.key for job in agenda if job.job.startswith(title)]
            for key in {*keys, *latest} if is_alike else ():
                if not (key.startswith("run-") and folder.has(key)):
                    continue
                run = folder.read(key, RunRecord)
                was = Recipe(**run.recipe)
                if not (_names_loss(declared) or _names_loss(now.model_dump())):
                    was = was.replace(loss=spec.recipe.loss)  # the default has changed
                recipe = plain(was.model_dump())
                began_from = run.pretraining.checkpoint if run.pretraining else None
                if (run.options, recipe) == settings and began_from == start:
                    runs += [run] * (_modified_at(start) <= folder.written_at(key))
        return runs

    def _stands_for(self, run: RunRecord, job: Train) -> bool:
        """Whether an old run can take the place of this job.

        It may have had fewer trajectories than planned, since their costs can vary.
        """
        same_limit = (
            self._old.study["max_trajectories"] == self._setup.study.max_trajectories
        )
        return (
            (run.budget_s, run.data_share, run.seed)
            == (job.budget, job.data_share, job.seed)
            and (
                run.n_train == job.n_train or (same_limit and run.n_train < job.n_train)
            )
            and run.streamed == job.streams
            and (self._folder.path / run.checkpoint).is_dir()
            and not job.done
        )

    def _adopt(self, run: RunRecord, job: Train) -> None:
        key, study = job.configuration.key, self._setup.study
        weights = job.weights(run.training.replace(configuration=key))
        record = weights.replace(wall_s=run.wall_s, compile_s=run.compile_s)
        self._folder.write(job.key, record)
        counts = len(run.test.squared_error), len(run.validation.squared_error)
        if counts == study.held_out:
            score = records.Score(
                test=run.test, validation=run.validation, snapshot=run.snapshot
            )
            self._folder.write(
                ScoreMethod(self._setup, self._folder, ModelSubject(job)).key, score
            )


def _names_loss(model: Mapping[str, Any]) -> bool:
    return "loss" in {*model["recipe"], *model["sweep"]}


def _modified_at(checkpoint: str | None) -> float:
    """When pretrained weights on this disk last changed; 0 for none, or a hub's."""
    if checkpoint is None or not (path := Path(checkpoint).expanduser()).exists():
        return 0
    files = path.iterdir() if path.is_dir() else [path]
    return max((file.stat().st_mtime for file in files), default=0)
