"""Whatever its unit, type or layout, a user's input gives the same numbers."""

import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import jaxbreak
from jaxbreak import DataProblem, InputError, Study, nrmse
from jaxbreak.core import limits
from jaxbreak.core.layout import FIELDS
from jaxbreak.models.forecaster import Scales
from jaxbreak.surrogates.losses import LOSSES, mean_loss

seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)
RANDOM = np.random.default_rng(0)
TRUE, PREDICTED = RANDOM.integers(1, 120, (2, 3, 4, 2, 10, 9)).astype(np.float64)
TYPES = ["i1", "u1", ">i4", "u8", "f2", "f4", ">f8", "c8", jnp.bfloat16]
units = st.integers(-30, 30).map(lambda power: 10.0**power)


def by_hand(predicted, true):
    pair = (x[:, 1:].reshape(len(x), -1) for x in (predicted - true, true))
    return np.divide(*(np.linalg.norm(x, axis=1) for x in pair))


@seeded
@given(st.sampled_from(TYPES), st.sampled_from(TYPES), st.sampled_from("CF"))
def test_nrmse_is_the_same_in_every_type(one, other, order):
    errors = nrmse(PREDICTED.astype(one, order), TRUE.astype(other))
    np.testing.assert_allclose(errors, by_hand(PREDICTED, TRUE), rtol=1e-5)


@seeded
@given(units, st.sampled_from([1, 1j, 0.6 - 0.8j]), st.booleans())
def test_nrmse_is_the_same_in_every_unit_and_with_land(unit, phase, is_masked):
    predicted, true = (np.complex64(x * unit * phase) for x in (PREDICTED, TRUE))
    true[..., 0] = 7 if is_masked else np.nan
    if is_masked:
        true = np.ma.masked_equal(true, 7)
    expected = by_hand(PREDICTED[..., 1:], TRUE[..., 1:])
    np.testing.assert_allclose(nrmse(predicted, true), expected, rtol=1e-5)


@seeded
@given(units, st.sampled_from([*LOSSES, "nrmse", "mse"]))
def test_a_loss_and_its_slope_are_the_same_in_every_unit(unit, name):
    def both(unit):
        predicted, true = (np.float32(x * unit) for x in (PREDICTED, TRUE))
        scales = Scales.of(true, [])
        loss = jax.value_and_grad(
            lambda a: mean_loss(name, a * predicted, true, scales)
        )
        return loss(1.0)

    np.testing.assert_allclose(both(unit), both(1), rtol=1e-4)


@seeded
@given(st.permutations(range(5)), st.sampled_from(TYPES[:7]), st.sampled_from("CF"))
def test_a_file_reads_the_same_in_every_layout(axes, kind, order):
    assume(axes.index(3) < axes.index(4))  # space keeps the file's order
    names = np.array(["sample", "frame", "channel", "x", "y"])[axes]
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "u.npy"), TRUE.transpose(axes).astype(kind, order))
        problem = DataProblem(path=path, axes=" ".join(names), cost_s=1)
        np.testing.assert_array_equal(problem.existing("train").read(FIELDS), TRUE)


@seeded
@given(
    st.lists(st.floats(1e-6, 1e6), min_size=3, max_size=3, unique=True).map(sorted),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("\t", ".")]),
    st.sampled_from(["{!r}", "{:.9E}", " {:.15f} ", '"{!r}"']),
    st.permutations(range(4)),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from([str.lower, str.upper, lambda name: name.replace("_", " ")]),
)
def test_a_table_gives_equation_1_however_it_is_saved(
    seconds, marks, style, order, encoding, spelt
):
    (inference_s, cost_s, budget_s), (delimiter, point) = seconds, marks
    assume(cost_s > 1.01 * inference_s)
    tables = {
        "models": {"model": "é", "budget_s": budget_s, "inference_s": inference_s},
        "ladder": {"rung": "fine", "cost_s": cost_s, "remark": "none"},
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, row in tables.items():
            cells = [*row.items(), ("nrmse_avg", 0.5 if name == "models" else 0.25)]
            header, values = zip(*(cells[i] for i in order), strict=True)
            typed = [
                x if isinstance(x, str) else style.format(x).replace(".", point)
                for x in values
            ]
            text = "\r\n".join(map(delimiter.join, [map(spelt, header), typed]))
            Path(folder, name).write_text(text, encoding, newline="")
        (answer,) = jaxbreak.compute(*(Path(folder, name) for name in tables))
    assert answer.n_star == pytest.approx(budget_s / (cost_s - inference_s), rel=1e-6)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (TRUE * (1 + 1j), "complex field.*two channels"),
        (np.ma.masked_less(TRUE, 5), "not masked"),
        (TRUE * 1e40, "finite in float32"),
        (TRUE.astype(str), "one array of numbers"),
        ([TRUE[0], TRUE[1, 1:]], "one array of numbers"),
    ],
)
def test_training_takes_no_array_that_it_would_change(values, message):
    with pytest.raises(InputError, match=message):
        jaxbreak.train("fno", values, 1)


def test_numpy_arrays_work_wherever_lists_do():
    def study(listed):
        model = {"name": "fno", "grid": listed([8]), "sweep": {"width": listed([4, 8])}}
        numbers = {"budgets": [1, 2], "seeds": [0, 1], "data_shares": [0.1]}
        return Study(
            problems=listed(["ks_1d"]),
            models=model,
            **{name: listed(values) for name, values in numbers.items()},
        )

    assert study(np.array).model_dump_json() == study(list).model_dump_json()
    problem = jaxbreak.FunctionProblem(
        initial=lambda key, n: jnp.ones((1, 8)),
        solver=lambda u, n: jnp.stack([u, u / len(range(n))]),
        fidelities=2 ** np.arange(2, 0, -1),
    )
    assert list(map(type, problem.fidelities)) == [int, int]


def test_what_is_too_large_is_refused_before_it_is_allocated_or_quoted(
    tmp_path, monkeypatch
):
    with pytest.raises(InputError, match=r"seeds.*over the limit"):
        Study(problems="ks_1d", seeds=range(10**12))
    with pytest.raises(InputError, match="budgets") as refusal:
        Study(problems="ks_1d", budgets="9" * 10**6 + " s")
    assert len(str(refusal.value)) < 4000
    monkeypatch.setattr(limits, "TABLE_ROWS", 2)
    (table := tmp_path / "a.csv").write_text(
        "model,budget_s,inference_s,nrmse_avg\n" + "a,1,1,1\n" * 3
    )
    with pytest.raises(InputError, match="3 rows is over the limit of 2"):
        jaxbreak.compute(table, table)
