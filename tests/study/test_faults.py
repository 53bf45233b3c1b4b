"""What a study does when a job, the disk or the process fails."""

import errno
import json
import os
import resource
import shutil

import pytest

import jaxbreak
from jaxbreak import InputError
from jaxbreak.core.measurement import Memory
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.study import needs
from jaxbreak.study.jobs.measure import Time
from jaxbreak.study.jobs.training import Train
from jaxbreak.timing import devices
from tests import faults
from tests.helpers import python
from tests.study import tiny

pytestmark = pytest.mark.slow

BROKEN = """
import jax, jax.numpy as jnp
from gain import Gain

class Raises(Gain):
    def __call__(self, history):
        return jax.lax.while_loop(lambda x: x.sum() > 1, lambda x: self.gain * x, history[-1])  # has no gradient

class NotANumber(Gain):
    def __call__(self, history):
        return jnp.log(-1 - self.gain**2) * history[-1]
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("finished")
    jaxbreak.run_study(tiny.write(home), home / "out", progress=False)
    return home


@pytest.fixture
def home(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def rerun(home, old="", new=""):
    (home / "study.toml").write_text(tiny.STUDY.replace(old, new))
    return jaxbreak.run_study(home / "study.toml", home / "out")


def test_failing_models_leave_holes_and_the_others_finish(home):
    (home / "broken.py").write_text(BROKEN)
    models = '["broken:Raises", "broken:NotANumber", "gain:Gain"]'
    (home / "study.toml").write_text(tiny.STUDY.replace('"gain:Gain"', models))
    out, _ = python(
        "-m",
        "jaxbreak",
        "run",
        "study.toml",
        "--out",
        "out",
        cwd=home,
        status=1,
        JAX_NUM_CPU_DEVICES="2",
    )
    report = jaxbreak.write_report(home / "out")
    flags = report.results.query("ladder == 'paper'").groupby("model")["flags"].first()
    assert {m: "diverged" in text for m, text in flags.items()} == {
        "Gain": False,
        "NotANumber": True,
    }
    (failure,) = report.failures
    assert "time a step of Raises" in failure
    for text in (" ".join(out.split()), report.page.read_text(encoding="utf-8")):
        assert "diverges" in text and "Raises has no finished run" in text
    states = [job.state for job in jaxbreak.status(home / "out").jobs]
    assert (states.count("failed"), set(states)) == (1, {"done", "failed"})
    assert jaxbreak.advise(home / "out", 10, 0.5)


@pytest.mark.parametrize("kind", [Time, Train])
def test_a_job_that_ran_out_of_memory_is_tried_again_by_the_next_run(
    home, monkeypatch, kind
):
    def exhausted(_):
        raise MemoryError("no room")

    entry = tiny.entry(home / "out")
    key = entry.rungs["2"].cost if kind is Time else entry.runs["Gain"][0].weights
    (lost := home / "out" / "records" / f"{key}.json").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(kind, "run", exhausted)
        report = rerun(home)
    assert [
        failure.endswith("MemoryError: no room") for failure in report.failures
    ] == [True]
    assert ("A rung failed, so a cheaper solver may exist" in str(report)) == (
        kind is Time
    )
    assert not rerun(home).failures
    assert lost.exists()
    assert str(jaxbreak.status(home / "out")).endswith("The study has ended.")


def test_status_shows_the_job_that_is_running_and_a_second_run_is_refused(
    home, monkeypatch
):
    def look(_):
        assert (
            "Running: problem: train Gain for 0.2 s"
            in python("-m", "jaxbreak", "status", home / "out")[0]
        )
        with pytest.raises(InputError, match="another run is using"):
            jaxbreak.run_study(home / "study.toml", home / "out")
        raise KeyboardInterrupt

    monkeypatch.setattr(Train, "run", look)
    with pytest.raises(KeyboardInterrupt):
        rerun(home, "budgets = 0.1", "budgets = 0.2")
    status = jaxbreak.status(home / "out")
    assert (status.jobs[-1].state, status.summary[:21]) == (
        "waiting",
        "No command is driving",
    )


def test_scoring_continues_from_its_last_block(home, monkeypatch):
    expected = tiny.comparison(home / "out").runs["Gain"][0]
    (
        home / "out/records" / f"{tiny.entry(home / 'out').runs['Gain'][0].score}.json"
    ).unlink()
    scored, compare = [], TrajectoryTask.compare

    def interrupted_once(self, outputs, data, rows):
        scored.append(rows.start)
        if len(scored) == 3:
            raise KeyboardInterrupt
        return compare(self, outputs, data, rows)

    monkeypatch.setattr(TrajectoryTask, "block_length", 1)
    monkeypatch.setattr(TrajectoryTask, "compare", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        rerun(home)
    rerun(home)
    assert scored == [0, 1, 2, 2, 0, 1]
    (run,) = tiny.comparison(home / "out").runs["Gain"]
    assert run.test.squared_error == pytest.approx(expected.test.squared_error)


def test_only_a_second_run_speaks_of_reuse(home, capsys):
    for is_second in (False, True):
        jaxbreak.measure_ladder(home / "study.toml", home / "new")
        err = capsys.readouterr().err
        assert ("Reused" in err) == is_second and "Measuring on " in err


def test_a_changed_study_says_so_and_keeps_every_record(home, capsys):
    before = tiny.records(home / "out")
    rerun(home, "budgets = 0.1", "budgets = 0.2")
    assert (
        "Changed since the last run in this folder: budgets." in capsys.readouterr().err
    )
    assert tiny.records(home / "out").items() > before.items()


@pytest.mark.parametrize(
    ("most_bytes", "where"),
    [(100, "agenda.json"), (20_000, "train/fields"), (20_000, "checkpoints/weights")],
)
def test_a_write_that_fails_is_explained_and_loses_nothing(home, most_bytes, where):
    """A limit on the size of files stands in for a full disk."""
    wide = (
        "import jax\nfrom gain import Gain\nclass Wide(Gain):\n    spare: jax.Array\n "
        "   def __init__(self, key):\n"
    )
    (home / "wide.py").write_text(
        f"{wide}        self.gain, self.spare = jax.numpy.zeros(()), "
        "jax.random.normal(key, 9999)"
    )
    change = (
        ("gain:Gain", "wide:Wide")
        if "checkpoints" in where
        else ("max_trajectories = 20", "max_trajectories = 90")
    )
    before, limits = (
        tiny.records(home / "out"),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    (home / "study.toml").write_text(tiny.STUDY.replace(*change))
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, limits[1]))
    try:
        with pytest.raises(
            InputError,
            match=f"cannot write .*({where}|manifests).*{os.strerror(errno.EFBIG)}",
        ):
            jaxbreak.run_study(home / "study.toml", home / "out", progress=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(rerun(home, *change).results) == 4
    assert tiny.records(home / "out").items() > before.items()


def test_a_corrupted_chunk_is_named_and_the_remedy_works(home):
    (group,) = (home / "out").glob("trajectories/*/train")
    chunk = group / "fields/c/0/0/0/0"
    chunk.write_bytes(b"\xff" * 8 + (intact := chunk.read_bytes())[8:])
    with pytest.raises(InputError, match=f"fields is damaged.*move {group} away"):
        rerun(home, "budgets = 0.1", "budgets = 0.2")
    group.rename(home / "damaged")
    assert not rerun(home, "budgets = 0.1", "budgets = 0.2").failures
    assert chunk.read_bytes() == intact


def test_a_truncated_record_is_named_and_the_remedy_reruns_only_its_job(home):
    record = next((home / "out" / "records").glob("cost-*"))
    record.write_bytes(record.read_bytes()[:50])
    with pytest.raises(InputError, match=f"{record.name} is damaged.*move it away"):
        rerun(home)
    record.unlink()
    before = tiny.records(home / "out")
    rerun(home)
    written = {name for name, _ in tiny.records(home / "out").items() - before.items()}
    # The new timing may change which rungs take their turns.
    assert {name for name in written if not name.startswith("turns")} == {record.name}


def test_a_folder_of_a_newer_format_is_refused_untouched(home):
    manifest = home / "out" / "manifest.json"
    manifest.write_text(newer := json.dumps({"format": 3}))
    for use in (lambda: rerun(home), lambda: jaxbreak.status(home / "out")):
        with pytest.raises(
            InputError, match="has format 3, and this jaxbreak reads up to 2; upgrade"
        ):
            use()
    assert manifest.read_text() == newer


def test_data_beyond_the_allowance_are_streamed(home):
    # A quarter of 20 trajectories of 1 kB.
    rerun(home, "budgets = 0.1", "budgets = 0.3\ndata_memory_gb = 5e-6")
    comparison = tiny.comparison(home / "out")
    (run,) = comparison.runs["Gain"]
    assert (
        run.training.streamed,
        run.training.n_train,
        run.training.train_devices,
        run.timing.hardware.devices,
    ) == (True, 20, 2, 2)


def test_a_study_that_the_disk_cannot_hold_is_refused_before_its_data_are_made(
    home, monkeypatch
):
    usage = shutil.disk_usage(home)._replace(free=50_000)
    monkeypatch.setattr(needs.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(
        InputError,
        match=r"has 50 kB free.* 82 kB more for trajectories.*lower max_trajectories",
    ):
        rerun(home, "max_trajectories = 20", "max_trajectories = 100")


@pytest.mark.parametrize(
    ("host", "device", "remedy"),
    [
        (1000, 1000, "lower the problem's frames"),
        (10**9, 10, "make it smaller"),
        (10**9, 1000, "the reference solver needs about 3.1 kB"),
        (10**9, 4000, "micro_batch"),
    ],
)
def test_a_study_that_memory_cannot_hold_is_refused_at_once(
    home, monkeypatch, host, device, remedy
):
    monkeypatch.setattr(devices, "memory", lambda *_: Memory(host=host, device=device))
    with pytest.raises(InputError, match=remedy):
        jaxbreak.run_study(home / "study.toml", home / "new", progress=False)
    assert not tiny.records(home / "new")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"problems": {"name": "ks_3d", "options": {"grid": 4096}}},
            "grid: 68,719,476,736 points is over the limit",
        ),
        (
            {"problems": {"name": "ks_1d", "options": {"frames": 10**7}}},
            "frames: 10,000,000 frames",
        ),
        ({"test_trajectories": 10**6}, "test_trajectories: 1,000,000"),
        ({"max_trajectories": 10**8}, "max_trajectories: 100,000,000"),
        (
            {
                "models": {
                    "name": "ffno",
                    "sweep": {"width": range(40), "depth": range(40)},
                },
                "budgets": 1,
            },
            "1,600 comb",
        ),
        (
            {"models": "ffno", "budgets": range(1, 201), "seeds": range(200)},
            "120,000 training runs",
        ),
    ],
)
def test_past_a_limit_a_study_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        jaxbreak.dry_run(jaxbreak.Study(**{"problems": "ks_1d"} | keys))


def test_a_dry_run_counts_the_disk(home):
    text = jaxbreak.dry_run(home / "study.toml")
    assert "26 kB of trajectories" in text  # 25 of 4 frames of 64 points
    assert all(name in text for name in ("jobs", "device-hours", "peak memory"))


def test_variants_that_share_trajectories_need_the_disk_of_the_largest(home):
    many = '{ name = "decay:problem", variant = "many", test_trajectories = 78 }'
    study = tiny.STUDY.replace('"decay:problem"', f'[{many}, "decay:problem"]')
    assert "102 kB of trajectories" in jaxbreak.dry_run(tiny.write(home, study))


def test_a_study_survives_being_killed(tmp_path):
    stages, _ = faults.survive(tmp_path, kills=3, most_jobs=25)
    assert stages.total() == 3
