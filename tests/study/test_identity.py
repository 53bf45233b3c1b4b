"""A job is redone when what it computes has changed, and only then."""

import dataclasses
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxbreak
from jaxbreak import InputError
from jaxbreak.core import plugins
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.store import Store
from jaxbreak.study import probe, setup
from tests.study import tiny

pytestmark = pytest.mark.slow

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=8)
SOURCE = """
import equinox as eqx, jax, jax.numpy as jnp, jaxbreak
# {comment}
RATE = {rate}

def {name}_solver({name}, steps):
    factor = (1 - RATE / steps) ** steps
    return {name} * factor ** jnp.arange(3.0)[:, None, None]

class {name}_net(eqx.Module):
    {name}: jax.Array
    def __init__(self, key):
        self.{name} = jax.random.normal(key)
    def __call__(self, history):
        return self.{name} * jnp.{activation}(history[-1])

problem = jaxbreak.FunctionProblem(
    initial=lambda key, _: {amplitude} * jax.random.normal(key, (1, 4)), solver={name}_solver, fidelities=[8, 1]
)
model = {name}_net
"""
spellings = st.fixed_dictionaries(
    {
        "name": st.from_regex(r"[a-z]{1,6}_x", fullmatch=True),
        "comment": st.text(st.characters(categories=["L", "N"]), max_size=20),
    }
)
meanings = st.fixed_dictionaries(
    {
        "rate": st.sampled_from([0.25, 0.5]),
        "amplitude": st.sampled_from([2, 3]),
        "activation": st.sampled_from(["tanh", "sin"]),
    }
)


def keys(spelling, meaning):
    """Of the trajectories, and of the model."""
    module = {"__name__": spelling["name"]}
    exec(SOURCE.format(**spelling, **meaning), module)
    study = jaxbreak.Study(
        problems=[module["problem"]], models=module["model"], budgets=1
    )
    (found,) = setup.resolve(study)
    return found.data_key, found.configurations[0].key


@pytest.mark.internals
@SEEDED
@given(spellings, meanings, spellings, meanings)
def test_keys_differ_exactly_where_computations_do(spelt, meant, respelt, other):
    (data, model), (other_data, other_model) = keys(spelt, meant), keys(respelt, other)
    same = {name: meant[name] == other[name] for name in meant}
    assert (data == other_data) == (same["rate"] and same["amplitude"])
    assert (model == other_model) == same["activation"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("finished")
    jaxbreak.run_study(tiny.write(home), home / "out", progress=False)
    return home


@pytest.fixture
def home(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(copy := shutil.copytree(finished, tmp_path / "moved"))
    return copy


def redone(home, study="study.toml"):
    """The kinds of record that another run writes."""
    before = tiny.records(home / "out")
    jaxbreak.run_study(home / study, home / "out")
    written = tiny.records(home / "out").items() - before.items()
    return {name.partition("-")[0] for name, _ in written}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def checkpoint(home):
    return tiny.comparison(home / "out").runs["Gain"][0].training.checkpoint


@pytest.mark.internals
def test_comments_and_new_names_redo_nothing_and_the_weights_still_load(home):
    given, name = np.ones((1, 1, 1, 64)), checkpoint(home)
    before = jaxbreak.load_model("out", name, "gain:Gain").rollout(given)
    edit(home / "decay.py", "def solve", "# A note.\ndef solve")
    edit(home / "gain.py", "gain", "factor")
    assert redone(home) == set()
    after = jaxbreak.load_model("out", name, "gain:Gain").rollout(given)
    np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("study.toml", "test_trajectories = 3", "test_trajectories = 5"),
        ("decay.py", "tuned=[1]", "tuned=[1, 4]"),
    ],
)
def test_more_tests_or_one_more_rung_retrain_nothing(home, file, old, new):
    edit(home / file, old, new)
    kinds = redone(home)
    assert "score" in kinds and "weights" not in kinds


def test_a_changed_solver_is_named_and_the_earlier_model_still_loads(home, capsys):
    earlier = checkpoint(home)
    edit(home / "decay.py", "0.3", "0.5")
    assert "weights" in redone(home)
    assert "what the reference solver computes on problem" in capsys.readouterr().err
    assert checkpoint(home) != earlier
    assert jaxbreak.load_model("out", earlier, "gain:Gain").steps > 0


@pytest.mark.parametrize("kind", ["generation", "price"])
def test_a_lost_record_of_the_references_cost_retrains_nothing(home, kind):
    next(home.glob(f"out/records/{kind}-*")).unlink()
    assert redone(home) <= {"generation", "price", "turns"}


def test_a_lost_checkpoint_is_trained_and_scored_again(home):
    shutil.rmtree(home / "out" / checkpoint(home))
    (earlier,) = tiny.entry(home / "out").runs["Gain"]
    # Other weights may match another rung, which is then timed and takes its turns.
    assert redone(home) - {"cost", "turns"} == {"weights", "score"}
    assert tiny.entry(home / "out").runs["Gain"][0].cost == earlier.cost
    assert jaxbreak.load_model("out", checkpoint(home), "gain:Gain").steps > 0


PROGRAM = """
import sys, numpy as np
from constants import RATE
steps, seed, out = float(open(sys.argv[1]).read()), int(sys.argv[2]), sys.argv[3]
open("calls.log", "a").write(f"{seed} ")
u = np.random.default_rng(seed).normal(size=(1, 8))
np.save(out, u * (1 - RATE / steps) ** (steps * np.arange(3.0))[:, None, None])
"""
COMMAND = """
import sys, jaxbreak
from pathlib import Path
here = Path(__file__).parent
problem = jaxbreak.CommandProblem(
    command=[sys.executable, "-B", here / "program.py", "{fidelity}", "{seed}", "{out}"],
    fidelities=["fine.cfg", "coarse.cfg"], frames=2, grid=[8], processes=2,
)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (home := tmp_path / "project").mkdir()
    files = {
        "program.py": PROGRAM,
        "own.py": COMMAND,
        "constants.py": "RATE = 0.25",
        "fine.cfg": "64",
        "coarse.cfg": "1",
        "study.toml": 'problems = "own:problem"\ntest_trajectories = 2\nvalidation_trajectories = 1',
    }
    for name, text in files.items():
        (home / name).write_text(text)
    monkeypatch.chdir(home)
    return home


def test_a_program_counts_by_its_files_and_by_what_it_returns(project, monkeypatch):
    def coarse_error(home):
        return (
            jaxbreak.write_report(home / "out")
            .ladder.set_index("rung")
            .nrmse_avg["coarse.cfg"]
            .iloc[0]
        )

    def expected(rate, steps):
        true, coarse = ((1 - rate / n) ** (n * np.arange(1, 3)) for n in (64, steps))
        return pytest.approx(
            np.linalg.norm(coarse - true) / np.linalg.norm(true), rel=1e-3
        )

    redone(project)
    monkeypatch.chdir(home := project.rename(project.with_name("renamed")))
    edit(home / "program.py", "import sys", "# A note.\nimport sys")
    assert redone(home) == set()

    edit(home / "coarse.cfg", "1", "2")
    assert redone(home) == {"score"}
    assert coarse_error(home) == expected(0.25, 2)

    # No argument names this file, and the edit changes no answer.
    edit(home / "constants.py", "0.25", "0.25; SLOW = False")
    assert "generation" in redone(home)
    edit(home / "constants.py", "; SLOW = False", "")
    assert redone(home) == set()


def test_the_rungs_of_a_range_change_with_what_they_compute(home):
    """No listed fidelity reaches the branch that is edited."""
    edit(home / "decay.py", "tuned=[1]", 'ranges={"fidelity": [3]}')
    edit(home / "decay.py", "return u *", "return (jnp.nan if steps == 3 else 1) * u *")
    (home / "study.toml").write_text(
        'problems = "decay:problem"\ntest_trajectories = 3'
    )
    for expected in ({"2"}, {"2", "3"}):
        redone(home)
        assert {rung.name for rung in tiny.comparison(home / "out").rungs} == expected
        edit(home / "decay.py", "jnp.nan", "1.0 or jnp.nan")


def test_a_program_that_ignores_its_seed_is_refused(project):
    edit(project / "program.py", "default_rng(seed)", "default_rng()")
    with pytest.raises(InputError, match="two different initial states for one seed"):
        redone(project)


def test_a_data_set_is_not_extended_by_a_program_that_has_changed(project):
    jaxbreak.generate("own:problem", 1, "data", progress=False)
    jaxbreak.generate("own:problem", 2, "data", progress=False)
    edit(project / "constants.py", "0.25", "0.25; SLOW = False")
    with pytest.raises(InputError, match="another problem"):
        jaxbreak.generate("own:problem", 3, "data", progress=False)
    assert len(Store(Path("data", "fields"))) == 2


@pytest.mark.internals
def test_variants_that_differ_only_inside_a_callback_share_nothing(tmp_path):
    def problem(rate):
        def solve(u, _):
            shape = jax.ShapeDtypeStruct((2, *u.shape), u.dtype)
            on_host = lambda u: np.stack([u, np.float32(rate) * u])  # noqa: E731
            return jax.pure_callback(on_host, shape, u, vmap_method="sequential")

        initial = lambda key, _: jax.random.normal(key, (1, 4096))  # noqa: E731
        return jaxbreak.FunctionProblem(initial=initial, solver=solve, fidelities=[1])

    problems = [{"name": problem(rate), "variant": rate} for rate in (0.5, 0.8)]
    study = jaxbreak.Study(
        problems=problems, test_trajectories=2, validation_trajectories=1
    )
    ladder = jaxbreak.run_study(study, tmp_path, progress=False).ladder
    errors = ladder.query("rung == 'repeat_frame_0'").nrmse_avg.tolist()
    assert errors == pytest.approx([1, 0.25], rel=1e-4)


LOGGING = """
import time, numpy as np, jaxbreak
TIMES, FACTORS, SWEEPS = [], {}, [1]

def solve(u, n):
    TIMES.append(time.time())
    print(TIMES[-1], file=open("solver.log", "a"))
    if n not in FACTORS:
        FACTORS[n] = np.loadtxt("rates.txt")[0] + 0 * SWEEPS[0] / n
    return np.stack([u, FACTORS[n] * u])

problem = jaxbreak.FunctionProblem(
    initial=lambda seed, _: np.random.default_rng(seed).normal(size=(1, 4)),
    solver=solve, fidelities=[2, 1], jit=False, processes=1,
)
"""


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_solver_keeps_its_key_as_it_logs_and_caches_but_not_if_edited(project):
    def key():
        (found,) = setup.resolve(jaxbreak.Study(problems=module["problem"]))
        revisions = probe.revisions(found, RunFolder(project / "out"))
        return dataclasses.replace(found, revisions=revisions).data_key

    (project / "rates.txt").write_text("0.5 1")
    exec(LOGGING, module := {"__name__": "__main__"})
    first = key()
    assert key() == first
    exec(LOGGING, module := {"__name__": "__main__"})
    assert key() == first
    edit(project / "rates.txt", "1", "2")  # the probe's answer stays the same
    second = key()
    module["SWEEPS"][0] = 2
    assert len({first, second, key()}) == 3


def test_a_model_whose_answers_scatter_is_never_taken_for_an_earlier_one(project):
    def revision(scatter):
        def predict(batch):
            noise = scatter * np.random.default_rng().normal(size=(1, 3, 1, 8))
            return batch["frames"] + noise

        model = jaxbreak.ExternalModel(predict=predict, budget_s=1)
        with plugins.beside(project):
            (found,) = setup.resolve(
                jaxbreak.Study(problems="own:problem", models=model)
            )
            revisions = probe.revisions(found, RunFolder(project / "out"))
            return revisions[f"model {model.label}"]

    assert revision(0) == revision(0)
    assert revision(0.01) != revision(0.01)


def test_a_module_that_a_solver_imports_as_it_runs_is_read_again(project):
    (project / "late.py").write_text(
        "def rate():\n import constants\n return constants.RATE"
    )
    for rate in (0.25, 0.125):
        (project / "constants.py").write_text(f"RATE = {rate}")
        with plugins.beside(project):
            assert plugins.load("late:rate")() == rate
