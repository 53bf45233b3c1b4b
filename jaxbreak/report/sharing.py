"""Write a bundle, and say whether one still gives the results that it was made with."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from jaxbreak.analysis.inversions import InverseAnalysis
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.errors import InputError
from jaxbreak.report import inversions, tables
from jaxbreak.report.numbers import listed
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
    forward = analyses(public, "bundle")
    public.write(out, csv_files(frames(forward), inverse_analyses(public, forward)))
    return out


def analyses(run: StoredRun, purpose: str) -> list[Analysis]:
    if not (comparisons := formats.comparisons(run)):
        raise InputError(
            f"{run.path} has no finished ladder to {purpose} yet; run its study again "
            "to continue"
        )
    return [Analysis(comparison) for comparison in comparisons]


def inverse_analyses(
    run: StoredRun, forward: Sequence[Analysis]
) -> list[InverseAnalysis]:
    inverted = formats.inverted(run, [one.comparison for one in forward])
    pairs = zip(inverted, forward, strict=True)
    return [InverseAnalysis(one, analysis) for one, analysis in pairs if one]


def frames(forward: Sequence[Analysis]) -> dict[str, pd.DataFrame]:
    return {
        "results": tables.results_frame([r for a in forward for r in a.results]),
        "verdicts": tables.results_frame([r for a in forward for r in a.verdicts]),
        "front": tables.results_frame([r for a in forward for r in a.front]),
        "ladder": tables.ladder_frame(forward),
    }


def csv_files(
    forward: Mapping[str, pd.DataFrame], inverse: Sequence[InverseAnalysis]
) -> dict[str, str]:
    """The text of each file that has an N*, or the costs behind one."""
    texts = {f"{name}.csv": tables.csv(frame) for name, frame in forward.items()}
    return texts | inversions.files(inverse)


def on_reproduction(run: StoredRun, files: Mapping[str, str]) -> list[str]:
    """Say whether these files are the ones that a run vouches for."""
    if not (kept := run.csv_files):
        return []
    if not (others := [name for name in kept if kept[name] != files.get(name)]):
        return [
            f"The records of {run.path.name} give its {listed(kept)}, byte for byte."
        ]
    versions = run.manifest().versions
    made = " and ".join(f"{n} {versions.get(n, '?')}" for n in ("jaxbreak", "numpy"))
    return [
        f"What {run.path.name} holds as {listed(others)} differs from what its records "
        f"give here. It was measured with {made}."
    ]
