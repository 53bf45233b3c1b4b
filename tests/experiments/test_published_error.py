import equinox as eqx
import numpy as np
import pandas as pd
import pytest

from jaxbreak.experiments.paper import published, table_6
from tests.training.waves import spec_of


class Repeat(eqx.Module):
    gain: np.ndarray = eqx.field(default_factory=lambda: np.ones((), np.float32))

    def __call__(self, history):
        return self.gain * history[-1]


def test_the_authors_start_a_frame_later_and_average_over_frames():
    surrogate = spec_of(Repeat(), history=2, predicts="frame").build(0)
    true = np.arange(1, 6, dtype=np.float32)[:, None, None] * np.ones((1, 5, 1, 16))
    # Ours answers 2 for 3, 4 and 5, and theirs 3 for 4 and 5.
    np.testing.assert_allclose(
        table_6.scores(surrogate, true, 2).iloc[0],
        [(14 / 50) ** 0.5, (5 / 41) ** 0.5, (1 / 4 + 2 / 5) / 2],
    )


def test_the_published_error_is_that_of_the_problems_own_column():
    errors = [
        published.average_error(name, "ffno", 1000) for name in ("ks_1d", "ks_2d")
    ]
    assert errors == [0.002345, 0.1471]


@pytest.mark.slow
def test_a_run_is_continued_only_with_its_own_number_of_steps(tmp_path):
    def run(steps):
        said = []
        table = table_6.Replication(tmp_path, "smoke", steps, 0).run(4, said.append)
        return table, [line.split(":")[0] for line in said if "validation" in line]

    table, logged = run(6)
    assert logged == ["step 4 of 6", "step 6 of 6"]
    assert "0.002345" not in table and "Only --scale paper" in table
    (errors,) = map(pd.read_csv, tmp_path.glob("*/errors.csv"))
    assert all(f"{mean:.4g}" in table for mean in errors.mean())
    assert run(6) == (table, [])
    assert run(8)[1] == ["step 4 of 8", "step 8 of 8"]
