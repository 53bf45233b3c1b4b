"""What the commands do, as functions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from jaxbreak import plugins
from jaxbreak.errors import within
from jaxbreak.folder import RunFolder
from jaxbreak.report.report import Report, write_report
from jaxbreak.study import arena, runner, spec
from jaxbreak.study.preview import preview
from jaxbreak.study.progress import progress as show_progress
from jaxbreak.study.spec import Study


def run_study(study: Study | str | os.PathLike[str], out: str | os.PathLike[str], *, progress: bool = True) -> Report:
    """Run a study, or a study file, into the folder `out`, and report on it. Jobs finished there are not run again."""
    with _resolved(study) as arenas, show_progress(progress) as tracker:
        runner.run(arenas, RunFolder(Path(out)), tracker)
    return write_report(out)


def dry_run(study: Study | str | os.PathLike[str]) -> str:
    """Check a study and describe its plan, without computing."""
    with _resolved(study) as arenas:
        return preview(arenas)


@contextmanager
def _resolved(study: Study | str | os.PathLike[str]) -> Iterator[list[arena.Arena]]:
    path = None if isinstance(study, Study) else Path(study)
    declared = study if isinstance(study, Study) else spec.read(Path(study))
    with plugins.beside(path.parent if path else Path.cwd()), within(str(path)) if path else nullcontext():
        yield arena.resolve(declared)
