import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import pytest

import jaxbreak
from jaxbreak import InputError
from jaxbreak.core import plugins
from jaxbreak.slurm import Queue
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study import setup, spec
from jaxbreak.study.executors.cluster import Cluster
from jaxbreak.study.executors.here import Here
from jaxbreak.study.plan.ledger import Ledger
from jaxbreak.study.plan.stages import rounds
from tests.helpers import HARDWARE, python
from tests.study import local_slurm, tiny
from tests.study.local_slurm import until


@pytest.fixture(scope="module")
def slurm():
    if not (
        find_spec("submitit")
        and all(
            shutil.which(name, path=local_slurm.PATH) for name in local_slurm.PROGRAMS
        )
    ):
        (pytest.fail if os.environ.get("JAXBREAK_REQUIRE_SLURM") else pytest.skip)(
            'needs `apt-get install slurmctld slurmd slurm-client munge` and `pip install ".[slurm]"`'
        )
    with local_slurm.running() as configuration, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", configuration)
        yield


def squeue(*options):
    return subprocess.check_output(
        ["squeue", "--noheader", "--array", "--format=%i", *options], text=True
    ).split()


@pytest.mark.slow
def test_a_study_outlives_its_driver_a_requeue_and_a_killed_task(slurm, tmp_path):
    (home := tmp_path / "it's a $HOME").mkdir()
    tiny.write(
        home,
        tiny.STUDY.replace(
            "budgets = 0.1", "budgets = [4, 5]\ncheckpoint_every_s = 0.5"
        ),
    )
    out, command = (
        home / "out",
        ["-m", "jaxbreak", "run", "study.toml", "--out", "out", "--executor", "slurm"],
    )
    command += ["--slurm", "partition=main", "--slurm", "time=10"]

    def driver():
        impatient = "from jaxbreak.study.executors import cluster; cluster._LAG_S = 5; import jaxbreak.__main__"
        return subprocess.Popen(
            [sys.executable, "-c", impatient, *command[2:]],
            cwd=home,
            stdout=subprocess.PIPE,
            text=True,
        )

    def training(but=()):
        """Wait for a run to have saved a snapshot. Returns its folder and its task."""
        saved = until(
            lambda: (
                {path.parent for path in out.glob("unfinished/*/snapshots/*[0-9]")}
                - {*but}
            )
        )
        return saved.pop(), *squeue("--states=RUNNING")

    first = driver()
    until(lambda: list(out.glob("records/step-*")))
    first.kill()
    first.wait()
    assert {"running", "queued"} & {job.state for job in jaxbreak.status(out).jobs}
    with pytest.raises(InputError, match="jobs on Slurm; use --executor slurm"):
        Here(RunFolder(out)).place([], None)
    second = driver()

    snapshots, task = training()
    subprocess.check_call(["scancel", "--signal=USR2", task])  # as a pre-emption does
    until(lambda: task in squeue("--states=PENDING"))
    _, other = training(but=[snapshots])
    subprocess.check_call(["scancel", "--signal=KILL", "--full", other])
    # Or it waits two minutes.
    subprocess.check_call(["scontrol", "update", f"JobId={task}", "StartTime=now"])

    assert "it was killed or cancelled" in " ".join(
        second.communicate(timeout=600)[0].split()
    )
    assert second.returncode == 1
    comparison = tiny.comparison(out)
    (requeued,) = comparison.runs["Gain"]
    assert requeued.training.resumed_s > 0
    assert requeued.training.spent_s == pytest.approx(
        requeued.training.budget_s, rel=0.05
    )
    submitted = [
        key
        for path in out.glob("slurm/*/tasks.json")
        for key in json.loads(path.read_text())
    ]
    # And the look at a node.
    assert len(submitted) == len(set(submitted)) == len(jaxbreak.status(out).jobs) + 1

    before = tiny.records(out)
    python(*command, cwd=home)
    redone = {
        name.partition("-")[0] for name, _ in tiny.records(out).items() - before.items()
    }
    assert redone - {"turns"} == {"weights", "score"}
    assert tiny.comparison(out).runs["Gain"][0].timing.in_turns
    assert [
        run.training.resumed_s > 0 for run in tiny.comparison(out).runs["Gain"]
    ] == [
        True,
        True,
    ]


@pytest.mark.slow
def test_the_throughput_experiment_runs_as_one_job(slurm, tmp_path):
    command = (
        "-m",
        "jaxbreak.experiments.throughput",
        "--scale",
        "smoke",
        "--executor",
        "slurm",
    )
    assert "Spectral solver" in python(*command, cwd=tmp_path)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition": "none"}, "sbatch refused .*[Ii]nvalid partition"),
        ({"time": "1:00:00"}, "whole number of minutes"),
        ({"nodes": 2}, "nodes is set by jaxbreak"),
        ({"comment": "a\nrm b"}, "is not an option of sbatch"),
    ],
)
def test_bad_options_are_explained(slurm, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        jaxbreak.run_study(
            tiny.write(tmp_path),
            tmp_path / "out",
            executor="slurm",
            slurm=options,
            progress=False,
        )
    assert not Queue(tmp_path / "out" / "slurm", {}).queued()


@pytest.mark.parametrize(
    ("options", "held"), [({}, "NO 0"), ({"exclusive": "false", "mem": 100}, "OK 100M")]
)
def test_a_job_has_the_whole_node_unless_the_user_opts_out(
    slurm, tmp_path, options, held
):
    queue = Queue(tmp_path, options | {"hold": True})
    queue.check()
    queue._submit({"key": print})
    (script,) = tmp_path.glob("*/*_submission.sh")
    assert "--mpi=none" in script.read_text()
    job = script.name.partition("_")[0]
    shown = ["squeue", "--noheader", "--format=%h %m", f"--jobs={job}"]
    assert subprocess.check_output(shown, text=True).strip() == held
    subprocess.check_call(["scancel", job])


@pytest.mark.slow
def test_a_shared_node_is_other_hardware():
    code = "from jaxbreak.timing import devices; print(devices.hardware())"
    assert "on a shared node" in python("-c", code, JAXBREAK_SHARED_NODE="1")[0]


def test_a_job_that_lands_on_other_hardware_fails_and_measures_nothing(slurm, tmp_path):
    study, folder = spec.read(tiny.write(tmp_path)), RunFolder(tmp_path / "out")
    with plugins.beside(tmp_path):
        (here,) = setup.resolve(study)
        planned = here.machine.model_copy(update={"hardware": HARDWARE})
        there = replace(here, node=planned)
        key = next(rounds(Ledger(there, folder)))[1][0].key
        cluster = Cluster(
            study, tmp_path, folder, {}, _surveyed={here.label: here.computations()}
        )
        cluster._work(cluster._placed(there), key)
    assert "and the study is on test" in folder.failure(key).cause
    assert not folder.has(key)


def test_a_task_uses_the_drivers_keys_unless_the_code_changed_since_the_survey(
    slurm, tmp_path
):
    """The driver's constants may round otherwise than a node's."""
    study, folder = spec.read(tiny.write(tmp_path)), RunFolder(tmp_path / "out")

    def resolved(rate):
        (tmp_path / "decay.py").write_text(tiny.PROBLEM.replace("0.3", rate))
        with plugins.beside(tmp_path):
            return setup.resolve(study)[0]

    def work():
        with folder.claim(), plugins.beside(tmp_path):
            cluster._work(cluster._placed(on_login), key)

    on_login, on_node = resolved("0.3001"), resolved("0.3")
    assert on_login.data_key != on_node.data_key
    key = next(rounds(Ledger(on_login, folder)))[1][0].key
    surveyed = {on_node.label: on_node.computations()}
    cluster = Cluster(study, tmp_path, folder, {}, _surveyed=surveyed)
    work()
    assert folder.has(key)
    resolved("0.45")
    with pytest.raises(InputError, match="changed while its jobs were queued"):
        work()


def test_a_model_that_exists_only_in_memory_is_refused(tmp_path):
    exec(tiny.MODEL, notebook := {"__name__": "__main__"})
    study = jaxbreak.Study(problems="ks_1d", models=notebook["Gain"], budgets=1)
    with pytest.raises(
        InputError, match=r"models\[0\].name: __main__:Gain exists only in this process"
    ):
        jaxbreak.run_study(study, tmp_path / "out", executor="slurm")
    assert not (tmp_path / "out").exists()
