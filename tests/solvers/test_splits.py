"""A data set's test samples are neither trained on nor one end of it."""

import re

import numpy as np
import pytest

import jaxbreak
from jaxbreak import DataProblem, InputError
from jaxbreak.core.layout import FIELDS

RANDOM = np.random.default_rng(0)


def runs(rates, seed=0):
    start = np.random.default_rng(seed).normal(size=(len(rates), 1, 6, 8))
    decay = np.exp(-np.outer(rates, range(3)))
    return (start * decay[..., None, None]).astype(np.float32)


RATES = RANDOM.uniform(0.1, 1, 100)
U = runs(RATES)


def held(path, tests=16, **keys):
    keys = {"axes": "sample frame x y", "cost_s": 1} | keys
    return DataProblem(path=path, **keys).holding_out(tests, 8)


def rows(problem, split, whole=U):
    firsts = problem.existing(split).read(FIELDS)[:, 0, 0, 0, 0]
    return [int(np.flatnonzero(whole[:, 0, 0, 0] == x)[0]) for x in firsts]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training.npz", "testing.npz"),
        ("TrainData.npz", "TestData.npz"),
        ("u_trainset_1.npz", "u_testset_1.npz"),
        ("burgerstrain.npz", "burgerstest.npz"),
        ("testcase_train.npz", "testcase_test.npz"),
        ("test_3_train.npz", "test_3_test.npz"),
        ("train.npz", "eval.npz"),
        ("train.npz", "dev.npz"),
        ("z_strain.npz", "holdout.npz"),
        ("train.npy", "test.npy"),
        ("Training/a.npz", "Testing/a.npz"),
        ("train/u.npy", "test/u.npy"),
    ],
)
def test_a_file_that_is_named_as_the_test_set_is_the_test_set(tmp_path, train, test):
    for name, part in {train: U[:80], test: U[80:]}.items():
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(path, part) if name.endswith("npy") else np.savez(path, u=part)
    problem = held(tmp_path)
    assert rows(problem, "test") == list(range(80, 96))
    assert rows(problem, "train") == list(range(72))


def test_a_file_without_a_split_beside_a_training_file_is_not_guessed_at(tmp_path):
    np.savez(tmp_path / "train", u=U[:80]), np.savez(tmp_path / "other", u=U[80:])
    with pytest.raises(InputError, match=r"other\.npz is not"):
        held(tmp_path)


def test_a_dry_run_shows_the_files_and_rows_of_each_split(tmp_path):
    (folder := tmp_path / "run[1]").mkdir()
    np.save(folder / "a_1", U[:90]), np.save(folder / "a_2", U[90:])
    problem = DataProblem(path=folder / "a_*.npy", axes="sample frame x y", cost_s=1)
    text = re.sub(" +", " ", jaxbreak.dry_run(jaxbreak.Study(problems=problem)))
    assert "train set a_1.npy, rows 0 to 75\n" in text
    assert "validation set a_1.npy, rows 76 to 83\n" in text
    assert "test set a_1.npy, rows 84 to 89; a_2.npy, rows 0 to 9\n" in text


@pytest.mark.parametrize("inputs", ["rate", None])
@pytest.mark.parametrize(
    "rates",
    [np.sort(RATES), np.sort(RATES)[::-1], np.repeat([0.1, 0.9, 0.3, 0.5], 25)],
    ids=["rising", "falling", "in blocks"],
)
def test_a_sorted_file_needs_a_split(tmp_path, rates, inputs):
    np.savez(path := tmp_path / "a.npz", u=(u := runs(rates)), rate=rates)
    keys = {"inputs": inputs, "outputs": "u"}
    with pytest.raises(InputError, match=r"sorted by (rate|the growth of u)"):
        held(path, **keys)
    last, mixed = (held(path, split=how, **keys) for how in ("last", "shuffled"))
    assert rows(last, "test", u) == list(range(84, 100))
    parts = [rows(mixed, split, u) for split in ("test", "validation", "train")]
    assert np.ptp(parts[0]) > 70 and np.ptp(parts[2][:10]) > 50
    assert sorted(np.concatenate(parts)) == list(range(100))
    assert len({one.identity(one.ladder().reference) for one in (last, mixed)}) == 2


@pytest.mark.parametrize("count", [26, 40, 300])
def test_shuffled_files_are_not_taken_for_sorted_ones(tmp_path, count):
    for seed in range(15):
        rates = np.random.default_rng(seed).choice([0.1, 0.2, 0.4, 0.8], count)
        np.savez(path := tmp_path / "a.npz", u=runs(rates, seed), rate=rates)
        assert held(path, inputs="rate").available == count - 24


def test_a_published_split_that_is_sorted_is_sampled_from_all_over(tmp_path):
    u = np.concatenate([runs(np.sort(RATES), seed) for seed in (1, 2)])
    np.savez(tmp_path / "train", u=u[:100]), np.savez(tmp_path / "test", u=u[100:])
    problem = held(tmp_path)
    tests, first = rows(problem, "test", u), rows(problem, "train", u)[:10]
    assert min(tests) >= 100 > max(first) and np.ptp(tests) > 70 and np.ptp(first) > 50


@pytest.mark.parametrize("rounding", [0, 1e-6])
def test_a_copy_of_a_training_sample_is_never_tested_on(tmp_path, rounding):
    u = np.concatenate([U, U[3:5]])
    u[-2:, 1:] *= 1 + rounding
    np.save(path := tmp_path / "a.npy", u)
    with pytest.raises(InputError, match=r"2 of the 16 .* row 100 is of a\.npy, row 3"):
        held(path)
    assert rows(held(path, split="last"), "test") == list(range(84, 100))
    assert not {3, 4} & set(rows(held(path, 60, split="shuffled"), "test"))
    np.save(path, np.concatenate([U, U]))
    with pytest.raises(InputError, match=r"remove the copies$"):
        held(path, split="last")


def test_a_published_test_set_goes_without_the_samples_that_train_too(tmp_path):
    np.savez(tmp_path / "train", u=U[:80]), np.savez(tmp_path / "test", u=U[78:])
    assert rows(held(tmp_path), "test") == list(range(80, 96))


def test_samples_that_share_a_start_or_a_line_are_no_copies(tmp_path):
    u = U[:1, :1] * np.exp(-np.outer(RATES, range(3)))[..., None, None]
    np.savez(tmp_path / "a.npz", u=u, rate=RATES)
    assert held(tmp_path / "a.npz", inputs="rate").available == 76
    np.save(tmp_path / "b.npy", U * (np.arange(6) != 3)[:, None])
    assert rows(held(tmp_path / "b.npy"), "test") == list(range(84, 100))


def test_samples_that_nothing_given_tells_apart_are_refused(tmp_path):
    walled = U[:, :, 0] * np.sin(np.linspace(np.pi, 0, 8))
    np.save(tmp_path / "a.npy", np.tile(walled, (1, 3, 1)).swapaxes(1, 2))
    with pytest.raises(InputError, match=r"same frame 0 and inputs.*order of `axes`"):
        held(tmp_path / "a.npy", axes="sample frame x")
    np.savez(tmp_path / "b.npz", u=U[:, 0], k=np.ones(100))
    with pytest.raises(InputError, match="same inputs"):
        held(tmp_path / "b.npz", axes="sample x y", inputs="k")
