"""A study that a folder has scored by the pooled error goes on with that error."""

from collections.abc import Callable

from jaxbreak.core.scoring import POOLED, WORST_CHANNEL
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import ProblemSummary
from jaxbreak.study.setup import Setup, resolve
from jaxbreak.study.spec import Study


def kept(
    study: Study, setups: list[Setup], folder: RunFolder, say: Callable[[str], None]
) -> tuple[Study, list[Setup]]:
    """The study with the stored error for each such problem that names none."""
    if not (folder.path / "manifest.json").is_file():
        return study, setups
    stored = map(ProblemSummary.model_validate, folder.manifest().entries)
    pooled = {x.label: x.layout.channels for x in stored if x.error == POOLED}
    entries = list(study.problems)
    for setup in setups:
        is_default = setup.task.error == WORST_CHANNEL and not setup.problem.error
        if is_default and pooled.get(setup.label) == setup.task.layout.channels:
            entries[setup.origin] = study.problems[setup.origin].replace(error=POOLED)
            say(
                f"{setup.label}: this folder scores all channels together, so large "
                f'ones hide small ones; to mend that, set error = "{WORST_CHANNEL}".'
            )
    if all(new is old for new, old in zip(entries, study.problems, strict=True)):
        return study, setups
    study = study.replace(problems=entries)
    return study, resolve(study)
