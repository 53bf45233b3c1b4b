"""Files of coarse runs, matched sample by sample with the data set's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxbreak.core.errors import InputError, SolverFailed
from jaxbreak.core.layout import FIELDS, Arrays, Split
from jaxbreak.core.start import is_same_start
from jaxbreak.solvers.data.reference import Reference
from jaxbreak.solvers.data.rungs import FileRung
from jaxbreak.solvers.inputs import require_same
from jaxbreak.storage.outside import axes, opening


def named_axes(given: Any) -> axes.Axes | dict[str, axes.Axes] | None:
    """Parse the setting `axes`, which is one text for all arrays or one for each."""
    if isinstance(given, Mapping):
        return {name: axes.parsed(text) for name, text in given.items()}
    return None if given is None else axes.parsed(given)


class CoarseRuns:
    """The coarse solutions in one rung's file.

    Args:
        has_axes: Whether the user named the data set's axes.
    """

    def __init__(self, rung: FileRung, reference: Reference, has_axes: bool) -> None:
        self._reference, true = reference, reference.samples
        usual = {name: one.axes for name, one in true.variables.items()}
        outputs = rung.outputs or true.outputs
        usual |= zip(outputs, (usual[name] for name in true.outputs), strict=False)
        wanted = opening.Wanted(
            outputs,
            inputs=(),
            axes=named_axes(rung.axes) or (usual if has_axes else None),
            optional=true.inputs,
            usual_axes=usual,
        )
        self.samples = replace(opening.samples(rung.path, wanted), order=true.space)
        own, expected = self.samples.shape(outputs), true.shape(true.outputs)
        is_field = not reference.layout.is_quantity
        if own[:2] != expected[:2] or (is_field and len(own) != len(expected)):
            raise InputError(
                f"a sample has shape {own} as (frame, channel, *grid), and the data "
                f"set's have {expected}; only the grid may differ"
            )

    def require_samples(self, tests: int) -> None:
        if len(self.samples) not in (total := len(self._reference.samples), tests):
            raise InputError(
                f"it holds {len(self.samples)} samples, which are neither all {total} "
                f"nor the {tests} of the test set; match `test_trajectories` to it"
            )

    def read(self, split: Split, indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Read some samples on their coarse grid, and check that their inputs match.

        Args:
            indices: The samples' positions within their split.
            rows: Their numbers in the data set.
        """
        samples, layout = self.samples, self._reference.layout
        is_whole = len(samples) == len(self._reference.samples)
        if not is_whole and split != "test":
            raise InputError(
                "this rung's file holds the test set alone, and a model that uses it "
                "needs all samples"
            )
        own_rows = rows if is_whole else indices
        own: Arrays = {}
        true: Arrays = {}
        for name in samples.inputs:
            key = name.replace("/", "_")
            own[key] = np.nan_to_num(samples.read([name], own_rows))
            true[key] = np.nan_to_num(self._reference.samples.read([name], rows))
        try:
            require_same(own, true, layout.inputs, len(layout.grid))
        except SolverFailed:
            raise self._other_samples("inputs") from None
        return samples.read(samples.outputs, own_rows)

    def check(self, fields: np.ndarray, rows: np.ndarray) -> None:
        """Require coarse runs to be finite, and to start as the data set's samples do.

        `fields` are already on the stored grid, and `rows` are the samples' numbers in
        the data set.
        """
        reference, layout = self._reference, self._reference.layout
        if layout.mask:
            fields = np.where(
                reference.read(layout.mask, rows)[:, None, None], fields, 0
            )
        if not (is_finite := np.isfinite(fields).reshape(len(rows), -1).all(1)).all():
            raise SolverFailed(
                f"its run of sample {rows[is_finite.argmin()]} has NaN or infinity"
            )
        first = reference.read(FIELDS, rows, np.zeros(1, int))[:, 0]
        if not (layout.is_steady or is_same_start(fields[:, 0], first)):
            raise self._other_samples("initial states")

    def _other_samples(self, what: str) -> InputError:
        return InputError(
            f"the {what} in {self.samples.files[0]} are not the data set's; it should "
            "hold the same samples in the same order, or the last ones alone"
        )
