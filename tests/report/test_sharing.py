"""Bundles, and runs side by side. `bundle-1.zip` stands for users' own: keep it."""

import getpass
import io
import json
import lzma
import math
import re
import shutil
import socket
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbreak
from docs.measured.machine import Machine
from docs.measured.tables import tables
from jaxbreak import InputError
from jaxbreak.core.measurement import Errors, Pretraining
from jaxbreak.report import figures
from jaxbreak.report.calculator import as_csv, as_text
from jaxbreak.storage import formats, privacy
from tests.helpers import HARDWARE, comparison, python, run, timing, write_folder
from tests.report.studies import PAPER, TUNED, hidden_winner

DATA = Path(__file__).parents[1] / "data"
KEPT = DATA / "bundle-1.zip"


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    blank = {"work_precision": figures.Picture(b"", b"", 1)}
    monkeypatch.setattr(figures, "pictures", lambda *_: blank)


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def edit(folder, **changes):
    folder.write_manifest(folder.manifest().model_copy(update=changes))


@pytest.mark.parametrize("stored", ["format-1", "format-2/run"])
def test_a_bundle_gives_the_files_of_its_folder_byte_for_byte(tmp_path, stored):
    path = jaxbreak.bundle(DATA / stored, tmp_path / "run.zip")
    jaxbreak.write_report(DATA / stored, tmp_path / "own")
    assert "byte for byte" in str(jaxbreak.write_report(path))
    kept = "results.csv", "verdicts.csv", "front.csv", "ladder.csv"
    for name in (*kept, "curves.csv"):
        ours, theirs = (tmp_path / one / name for one in ("own", "run-report"))
        assert ours.read_bytes() == theirs.read_bytes()
    assert all(members(path)[n] == (tmp_path / "own" / n).read_bytes() for n in kept)
    again = jaxbreak.bundle(DATA / stored, tmp_path / "again.zip")
    assert again.read_bytes() == path.read_bytes()


def test_a_kept_bundle_opens_without_jax_or_its_own_code(tmp_path):
    """Its study names the module `own`, which cannot be imported here."""
    script = f"""
import sys; sys.modules["jax"] = sys.modules["own"] = None
import jaxbreak, jaxbreak.report.figures as figures
figures.pictures = lambda *_: dict(work_precision=figures.Picture(b"", b"", 1))
path = {str(KEPT)!r}
print(jaxbreak.write_report(path, "out").results.nrmse.iloc[-2])
print(jaxbreak.advise(path, 1e6, 0.1)[-1], jaxbreak.compare(path, path))"""
    out, _ = python("-c", script, cwd=tmp_path)
    stored = (DATA / "format-2/run/results.csv").read_text()
    assert f",{out.split()[0]}," in stored
    assert "Cheapest: Gain" in out and "load_model" not in out
    assert "The problems and test sets are the same" in out


def test_nothing_private_is_in_a_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "alice")
    monkeypatch.setattr(socket, "gethostname", lambda: "pde.secret.edu")
    start = Pretraining(checkpoint="/scratch/secret/weights")
    runs = [
        run(error, configuration=str(error), options={"w": path}, pretraining=start)
        for error, path in ((0.1, "/home/bob/w"), (0.2, "/mnt/secret/w"))
    ]
    cause = 'OSError: secret-node7\nTraceback\n  File "/home/carol/a.py"'
    facts = {"solver": "ssh carol@secret run", "data": "alice_runs.h5 on pde"}
    measured = comparison(runs, PAPER, TUNED, facts=facts, failed_rungs={"n8": cause})
    folder = write_folder(tmp_path / "run", measured, title="From bob_runs")
    options = {"path": r"C:\Users\Carol Smith\secret\u.h5", "url": "s3://secret/u.h5"}
    edit(
        folder,
        study={"problems": [{"name": "alice.flows:pde", "options": options}]},
        failures=(f"Failed: pde: score rung n8: {cause}", "Failed: pde: train: secret"),
    )

    files = members(path := jaxbreak.bundle(folder.path, tmp_path / "run.zip"))
    files["records.json.xz"] = lzma.decompress(files["records.json.xz"])
    text = b"".join(files.values()).decode().lower()
    for word in ("alice", "bob", "carol", "secret", "home", "scratch", "on pde"):
        assert word not in text
    report = jaxbreak.write_report(path)
    assert set(report.results.problem) == {"pde"}  # which is the host's name too
    assert report.results.swept.str.fullmatch(r"w=folder\d/w").all()
    assert "failed_rung" in report.results["flags"].iloc[-1]
    assert "byte for byte" in str(report) and "Failed: pde: train" in str(report)


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("/home/al/My Runs/u.h5, 40 samples", "folder1/u.h5, 40 samples"),
        ("cc -I/opt/x/include ~/a.c", "cc -Ifolder1/include folder2/a.c"),
        ("--mesh=../../x/m.msh", "--mesh=folder1/m.msh"),
        (r"\\server\share\u.h5", "folder1/u.h5"),
        ("/Users/al/OneDrive - Acme, Inc/u.h5", "folder1/u.h5"),
        ("clients/Acme (new)/u.h5", "folder1/u.h5"),
        ("acme/u.h5", "folder1/u.h5"),
        ("run ./acme/a.py $SCRATCH/acme/u.h5", "run folder1/a.py folder2/u.h5"),
        ("node7:/data/u.h5", "folder1/u.h5"),
        ("https://host.org/u.h5?token=1", "folder1/u.h5"),
        *(
            (same, same)
            for same in (
                "∂u/∂t = (a + b)/c/d, 1 / 2 / 3, ‖u‖²/2/L",
                "camlab-ethz/Poseidon-T",
                "checkpoints/weights-1",
                "own:problem",
            )
        ),
    ],
)
def test_a_path_loses_its_folder_and_nothing_else_changes(text, public):
    assert privacy.Redactor([], [])(text) == public


@pytest.mark.parametrize(
    ("user", "field", "text", "public"),
    [
        ("root", "title", "root vegetables", "root vegetables"),
        ("root", "options", "root_finder:root", "root_finder:root"),
        ("root", "options", "ssh root@node7", "ssh private"),
        ("mark", "title", "Mark's run on heat", "private's run on private"),
        ("mark", "title", "A benchmark of heating", "A benchmark of heating"),
        (
            "mark",
            "title",
            "Flux in mark_2.h5 on heat.edu",
            "Flux in private_2.h5 on private",
        ),
        ("mark", "facts", {"equation": "heat flow"}, {"equation": "heat flow"}),
        ("mark", "options", "ssh -l mark heat", "ssh -l private private"),
    ],
)
def test_a_name_is_hidden_only_where_it_names(monkeypatch, user, field, text, public):
    monkeypatch.setattr(getpass, "getuser", lambda: user)
    monkeypatch.setattr(socket, "gethostname", lambda: "heat.edu")
    assert privacy.Redactor([], [])({field: text}) == {field: public}


def test_a_picture_keeps_its_contrast_whatever_its_offset(tmp_path):
    kelvin = 300 + 1e-3 * np.random.default_rng(0).random((3, 4))
    predicted = run(0.1, snapshot=np.where(kelvin > kelvin.mean(), np.nan, np.inf))
    write_folder(tmp_path / "run", comparison([predicted], PAPER, snapshot=kelvin))
    path = jaxbreak.bundle(tmp_path / "run", tmp_path / "run.zip")
    (found,) = formats.comparisons(formats.opened(path))
    np.testing.assert_allclose(found.snapshot, kelvin, rtol=0, atol=1e-7)
    np.testing.assert_array_equal(found.runs["net"][0].snapshot, predicted.snapshot)


def test_damage_anywhere_is_refused_or_changes_nothing(tmp_path):
    whole, path = KEPT.read_bytes(), tmp_path / "run.zip"
    good = vars(formats.opened(KEPT)) | {"path": path}
    places = [*range(0, len(whole), 97), *range(len(whole) - 280, len(whole))]
    for i in places:
        path.write_bytes(whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :])
        try:
            assert vars(formats.opened(path)) == good
        except InputError as error:
            assert str(path) in str(error)
    for content in (whole[:-100], b"", b"problem,model\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged, or is not a bundle"):
            jaxbreak.advise(path, 10, 0.1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"results.csv": b"n_star\n1\n"}, "results.csv has changed"),
        ({"records.json.xz": None}, "records.json.xz"),
        ({"bundle.json": json.dumps({"format": 2})}, "has format 2.*upgrade"),
    ],
)
def test_an_edited_or_newer_bundle_is_refused(tmp_path, changes, message):
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as file:
        for name, data in (members(KEPT) | changes).items():
            if data:
                file.writestr(name, data)
    with pytest.raises(InputError, match=message):
        jaxbreak.compare(tmp_path / "run.zip")


@pytest.mark.parametrize("name", ["results.csv", "verdicts.csv", "inversions.csv"])
def test_results_that_do_not_follow_from_the_records_are_pointed_out(tmp_path, name):
    write_folder(tmp_path / "run", comparison([run(0.1)], PAPER))
    bundle = formats.opened(jaxbreak.bundle(tmp_path / "run", tmp_path / "run.zip"))
    bundle.write(bundle.path, bundle.csv_files | {name: "n_star\n1\n"})
    assert f"holds as {name} differs from" in str(jaxbreak.write_report(bundle.path))


def test_a_verdict_on_a_trial_is_named_and_in_a_file_that_can_be_checked(tmp_path):
    """The trial is in neither `results.csv` nor `front.csv`."""
    chosen, other = hidden_winner()
    runs = [chosen, other.model_copy(update={"is_trial": True})]
    folder = write_folder(tmp_path / "run", comparison(runs, PAPER, TUNED))
    path = jaxbreak.bundle(folder.path, tmp_path / "run.zip")
    report = jaxbreak.write_report(path)
    text = " ".join(str(report).split())
    assert "pays off after 250 solves" in text
    assert "On pde, net has width=8, 2 trajectories; see verdicts.csv." in text
    assert "results.csv, verdicts.csv, front.csv and ladder.csv, byte for byte" in text
    assert {*report.results.swept, *report.front.swept} == {"width=64"}
    page = report.page.read_text(encoding="utf-8")
    assert "It is the run with width=8" in page and "other configurations" in page
    assert "width=8" in str(jaxbreak.compare(path))

    verdicts = tmp_path / "run-report/verdicts.csv"
    rows, expected = pd.read_csv(verdicts), pytest.approx([100 / 5.9, 250])
    assert list(rows) == list(report.results) and set(rows.swept) == {"width=8"}
    assert rows.n_star.tolist() == expected
    assert [answer.n_star for answer in jaxbreak.compute(verdicts)] == expected
    for whole in (path, verdicts.parent):
        with pytest.raises(InputError, match=f"report`.* {re.escape(str(verdicts))}"):
            jaxbreak.compute(whole)


def test_a_report_never_lands_in_another_runs_folder(tmp_path):
    write_folder(tmp_path, comparison([], PAPER))
    with pytest.raises(InputError, match="another run"):
        jaxbreak.write_report(KEPT, tmp_path)


def test_the_findings_tables_are_drawn_from_a_machines_bundles(tmp_path):
    for name in ("ks_dimension", "ladder-ks_2d"):
        shutil.copy(KEPT, tmp_path / f"{name}.zip")
    *_, by_model, gaps = tables(Machine(tmp_path))
    assert "| `data` | `Gain` |" in by_model and "| `ks_2d` | 0.01 |" in gaps


def test_the_findings_list_winners_by_the_cost_of_their_matches(tmp_path):
    problems = [
        comparison([run(0.1, 1.0)], {"rung": (0.05, rung_s)}, problem=name)
        for name, rung_s in {"dear": 5.0, "cheap": 2.0, "unbeaten": 0.5}.items()
    ]
    write_folder(tmp_path / "run", *problems)
    jaxbreak.bundle(tmp_path / "run", tmp_path / "find-darcy.zip")
    (table,) = tables(Machine(tmp_path))
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    found = [(row[0], row[1], row[-1].partition(",")[0]) for row in rows]
    assert found == [("`cheap`", "2 s", "100"), ("`dear`", "5 s", "25")]


def test_each_run_is_raced_on_its_own_machine(tmp_path):
    gpu = HARDWARE.model_copy(update={"device": "H100", "platform": "gpu"})
    costs = {"clever": (0.05, timing(0.2, hardware=gpu))}
    there = comparison(
        [run(0.1, timing(0.1, hardware=gpu))], costs, reference=timing(1, hardware=gpu)
    )
    write_folder(tmp_path / "a", comparison([run(0.1, 1.0)], {"clever": (0.05, 0.5)}))
    edit(write_folder(tmp_path / "b", there), hardware=gpu)
    both = jaxbreak.compare(
        tmp_path / "a", jaxbreak.bundle(tmp_path / "b", tmp_path / "b.zip")
    )
    rows = both.results.query("ladder == 'tuned' and case == 'avg'")
    assert rows.n_star.tolist() == [math.inf, pytest.approx(1000)]
    assert rows.hardware.iloc[1] == "2 × H100" and not both.differences
    assert re.search(r" A .* 0.50× +never\n.* B .* 2.0× +1,000\n", str(both), re.S)


def with_norms(norms):
    true = Errors(squared_error=np.zeros((1, 5)), squared_norm=[norms])
    own = comparison([], PAPER)
    return {"baselines": [own.baselines[0].model_copy(update={"test": true})]}


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"facts": {"equation": "u_t = 1"}}, "equation (u_t = 0, against u_t = 1)"),
        ({"cost": "latency"}, "cost (throughput, against latency)"),
        ({"problem": "other"}, "other is only in B"),
        (with_norms([2] * 5), "A and B differ in their test samples"),
        (with_norms([1, 1, 1, 1, 2]), "the later frames"),
        (with_norms([1.00001] * 5), "are the same"),
    ],
)
def test_compare_says_where_runs_differ(tmp_path, changes, phrase):
    own = comparison([], PAPER)
    write_folder(tmp_path / "a", own)
    write_folder(tmp_path / "b", own.model_copy(update=changes))
    text = str(jaxbreak.compare(tmp_path / "a", tmp_path / "b"))
    assert phrase in " ".join(text.split())


@pytest.mark.parametrize(("scale", "count"), [("paper", 1), ("small", 0)])
def test_compare_gives_published_values_where_they_apply(tmp_path, scale, count):
    ours = comparison([run(0.1, budget_s=1000)], PAPER, problem="ks_2d", model="ffno")
    study = {"problems": [{"name": "ks_2d"}], "models": [{"name": "ffno"}]}
    edit(write_folder(tmp_path, ours), study=study, scale=scale)
    assert str(jaxbreak.compare(tmp_path, tmp_path)).count("533,930") == count


def test_compute_finds_the_n_star_of_a_runs_own_results(tmp_path):
    runs = [run([0.1, 0.6], 0.05, train_s=70), run([math.inf] * 2, budget_s=10)]
    rungs = ({n: ([e, e], c) for n, (e, c) in one.items()} for one in (PAPER, TUNED))
    write_folder(tmp_path, comparison(runs, *rungs))
    results = jaxbreak.write_report(tmp_path).results
    ours = {(r.budget_s, r.ladder, r.case): r.n_star for r in results.itertuples()}
    answers = jaxbreak.compute(tmp_path / "results.csv")
    assert len(answers) == len(ours) == 8
    assert {(a.budget_s, a.ladder, a.case): a.n_star for a in answers} == ours
    assert ours[100, "tuned", "avg"] == pytest.approx(90 / 0.45)
    with pytest.raises(InputError, match="is latency, but the rungs' costs"):
        jaxbreak.compute(results.assign(cost_kind="latency"), tmp_path / "ladder.csv")


def test_compute_keeps_the_flags_of_a_run_that_still_apply(tmp_path):
    tuned = TUNED | {"clever": (0.05, timing(0.5, noisy=True))}
    runs = [run(0.1, 0.1, pretraining=Pretraining())]
    write_folder(tmp_path, comparison(runs, PAPER, tuned))
    results = jaxbreak.write_report(tmp_path).results
    answers = jaxbreak.compute(tmp_path / "results.csv")
    again = pd.read_csv(io.StringIO(as_csv(answers)))
    assert again["flags"].tolist() == results["flags"].tolist()
    assert again["flags"].iloc[-1] == "wide_gap noisy from_scratch"
    assert "[wide_gap, noisy, from_scratch]" in as_text(answers, None)
    assert "n_star_high" not in again

    other = pd.DataFrame({"rung": ["a"], "cost_s": [2.0], "nrmse_avg": [0.2]})
    (answer,) = jaxbreak.compute(tmp_path / "results.csv", other)
    assert set(answer.flags) == {"no_match", "noisy", "from_scratch"}
    bound = pd.read_csv(io.StringIO(as_csv([answer]))).n_star_high.item()
    assert bound == pytest.approx(100 / 1.9)
