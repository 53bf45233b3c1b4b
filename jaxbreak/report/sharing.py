"""Write a bundle, and say whether one still gives the results that it was made with."""

import os
from pathlib import Path

from jaxbreak.analysis.results import Analysis
from jaxbreak.core.errors import InputError
from jaxbreak.report import tables
from jaxbreak.storage import formats
from jaxbreak.storage.bundle import Bundle
from jaxbreak.storage.folder import RunFolder, StoredRun


def bundle(folder: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write a run as one small file, which `write_report`, `advise` and `compare` open.

    Args:
        folder: A run folder.
        out: The `.zip` file to write.
    """
    if (out := Path(out)).suffix != ".zip" or out.is_dir():
        raise InputError(f"out should name a .zip file, not {out}")
    public = Bundle.of(RunFolder(Path(folder)))
    rows = [row for one in analyses(public, "bundle") for row in one.results]
    public.write(out, tables.csv(tables.results_frame(rows)))
    return out


def analyses(run: StoredRun, purpose: str) -> list[Analysis]:
    if not (comparisons := formats.comparisons(run)):
        raise InputError(
            f"{run.path} has no finished ladder to {purpose} yet; run its study again "
            "to continue"
        )
    return [Analysis(comparison) for comparison in comparisons]


def on_reproduction(run: StoredRun, results: str) -> list[str]:
    """Say whether this text of `results.csv` is the one that a run vouches for."""
    if run.results is None:
        return []
    if run.results == results:
        return [f"The records of {run.path.name} give its results.csv, byte for byte."]
    versions = run.manifest().versions
    made = " and ".join(f"{n} {versions.get(n, '?')}" for n in ("jaxbreak", "numpy"))
    return [
        f"The results.csv inside {run.path.name} differs from what its records give "
        f"here. It was measured with {made}."
    ]
