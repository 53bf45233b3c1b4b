"""The runs that the repository keeps: `machines/MACHINE/RUN.zip`, a bundle for each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.report import inversions, sharing, tables
from jaxbreak.storage.bundle import Bundle

HERE = Path(__file__).parent
MACHINES = HERE / "machines"


@dataclass(frozen=True)
class Machine:
    """The runs of one machine.

    Attributes:
        folder: Where its bundles are.
        unbundled: Where a run without a bundle has its CSV files, as `RUN/results.csv`.
    """

    folder: Path
    unbundled: Path | None = None

    def has(self, run: str) -> bool:
        has_files = self.unbundled and any(self.unbundled.glob(f"{run}/*.csv"))
        return self._bundle(run).exists() or bool(has_files)

    def results(self, run: str) -> list[Result]:
        if self._bundle(run).exists():
            return [row for one in self._analyses(run) for row in one.results]
        frame = self._csv(run, "results.csv", flags=lambda text: tuple(text.split()))
        return [Result(*row) for row in frame.itertuples(index=False)]

    def ladder(self, run: str) -> pd.DataFrame:
        if self._bundle(run).exists():
            return tables.ladder_frame(self._analyses(run))
        return self._csv(run, "ladder.csv")

    def inversions(self, run: str) -> pd.DataFrame:
        if not self._bundle(run).exists():
            return self._csv(run, "inversions.csv")
        bundle = Bundle.open(self._bundle(run))
        forward = sharing.analyses(bundle, "tabulate")
        return inversions.results_frame(sharing.inverse_analyses(bundle, forward))

    def _bundle(self, run: str) -> Path:
        return self.folder / f"{run}.zip"

    def _analyses(self, run: str) -> list[Analysis]:
        return sharing.analyses(Bundle.open(self._bundle(run)), "tabulate")

    def _csv(self, run: str, name: str, **converters: Any) -> pd.DataFrame:
        assert self.unbundled
        return pd.read_csv(self.unbundled / run / name, converters=converters)


#: The runs behind the findings.
FINDINGS = Machine(MACHINES / "amd-epyc", unbundled=HERE)
