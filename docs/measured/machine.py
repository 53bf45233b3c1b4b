"""The runs that the repository keeps: `machines/MACHINE/RUN.zip`, a bundle for each."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.report import inversions, sharing, tables
from jaxbreak.storage.bundle import Bundle

MACHINES = Path(__file__).parent / "machines"


@dataclass(frozen=True)
class Machine:
    """The runs of one machine, whose bundles are in `folder`."""

    folder: Path

    def has(self, run: str) -> bool:
        return self._path(run).exists()

    def analyses(self, run: str) -> list[Analysis]:
        return sharing.analyses(Bundle.open(self._path(run)), "tabulate")

    def results(self, run: str) -> list[Result]:
        return [row for one in self.analyses(run) for row in one.results]

    def ladder(self, run: str) -> pd.DataFrame:
        return tables.ladder_frame(self.analyses(run))

    def inversions(self, run: str) -> pd.DataFrame:
        bundle = Bundle.open(self._path(run))
        forward = sharing.analyses(bundle, "tabulate")
        return inversions.results_frame(sharing.inverse_analyses(bundle, forward))

    def _path(self, run: str) -> Path:
        return self.folder / f"{run}.zip"


#: The runs behind the findings.
FINDINGS = Machine(MACHINES / "amd-epyc")
