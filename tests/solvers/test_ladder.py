import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from jaxbreak import InputError
from jaxbreak.core import metrics
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, START
from jaxbreak.solvers import search
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral.fidelity import Fidelity
from jaxbreak.storage.records import Screened
from jaxbreak.timing import clock

TRUE = np.ones((1, 2, 1, 1))


def offset_trials():
    """Screener in which a rung's fidelity is its signed error."""
    task = SimpleNamespace(
        given_frames=1,
        error="nrmse",
        inputs=lambda samples, rows: {},
        compare=lambda outputs, *_: metrics.compare([(outputs[FIELDS], TRUE)]),
    )
    return search.Screening(
        task, TRUE, lambda rung: lambda inputs: {FIELDS: TRUE + rung.fidelity}
    )


def tried(*families):
    """The names that the search solves, of families of (work, signed error)."""
    rungs = [
        [Rung(f"{i}:{work}", error, work) for work, error in family]
        for i, family in enumerate(families)
    ]
    search.by_families(rungs, trials := offset_trials())
    return [screened.rung for screened in trials.screened]


def screened(rows):
    return [
        Screened(rung=name, work=work, nrmse_avg=average, nrmse_worst=worst)
        for name, (work, average, worst) in rows.items()
    ]


def test_a_family_that_has_converged_above_the_front_is_closed():
    converged = [(1, 0.3), (2, 0.299), (4, 0.299)]
    assert tried(converged, [(1.5, 0.1)]) == ["0:1", "1:1.5", "0:2"]


def test_a_family_is_not_closed_by_divergence_or_by_a_passing_rise_in_error():
    erratic = [(1, np.nan), (2, 0.2), (4, -0.3), (8, 0.21), (16, 0.001)]
    assert "0:16" in tried(erratic, [(1.5, 0.1)])


def test_neighbours_are_followed_for_as_long_as_they_gain():
    chain = [Rung(str(i), e, i + 1) for i, e in enumerate([0.4, 0.2, 0.1, 0.1, 0.01])]
    trials = offset_trials()
    start = {chain[0]: np.full(2, 0.4)}
    search.by_neighbours(start, lambda rung: chain[rung.work : rung.work + 1], trials)
    assert [s.rung for s in trials.screened] == ["1", "2", "3"]


def test_each_octave_of_work_has_its_own_allowance():
    start, trials = Rung("start", 0.4, 1), offset_trials()
    others = [Rung(str(work), 0.5, work) for work in (4, 5, 6, 8, 9, 10)]
    tried = {start: np.full(2, 0.4)}
    search.by_neighbours(tried, lambda _: others, trials, share=lambda _: 0.5)
    assert [s.rung for s in trials.screened] == ["4", "5", "8", "9"]


def test_only_rungs_near_the_front_are_kept():
    rows = {
        "worse than frame 0": (1, 0.95, 0.99),
        "front": (10, 0.1, 0.2),
        "a near duplicate": (11, 0.12, 0.22),
        "dominated": (20, 0.1, 0.2),
        "better worst case": (21, 0.11, 0.12),
        "diverged": (30, np.inf, np.inf),
        "of unknown work": (None, 0.5, 0.5),
    }
    kept = search.near_front(screened(rows), np.array([0.9, 0.9]))
    assert kept == ["front", "better worst case", "of unknown work"]


@pytest.mark.parametrize(("widest", "step"), [(50, 1.2), (1e5, 1.5)])
def test_a_dense_front_is_cut_to_even_steps_and_at_most_30_rungs(widest, step):
    rows = {str(w): (w, 0.5 / w, 0.5 / w) for w in np.geomspace(1, widest, 500)}
    works = np.array(search.near_front(screened(rows), np.ones(2)), float)
    assert len(works) <= 30
    assert np.median(works[1:] / works[:-1]) == pytest.approx(step, rel=0.05)


@pytest.fixture(scope="module")
def searched():
    problem = resolve("ks_1d", "small", {"grid": 20, "dt": 0.0625, "extent": 22})
    ladder, inputs = (
        problem.ladder(),
        {START: problem.sampler()(seeds(0, "test", range(4)))},
    )
    samples = InMemory(inputs | problem.method(ladder.reference)(inputs))
    trials = search.Screening(problem.task(), samples, problem.method, 0.002)
    with clock.compilations() as compiled:
        ladder.search(trials)
    assert not compiled
    return problem, samples, trials.screened


def test_a_screened_error_is_that_of_the_method_that_is_timed(searched):
    problem, samples, found = searched
    kept = search.near_front(found, np.ones(2))[::5]
    for candidate in (s for s in found if s.rung in kept):
        method = problem.method(problem.ladder().rung(candidate.rung))
        errors = search.by_case(problem.task().score(method, samples), 1)
        expected = candidate.nrmse_avg, candidate.nrmse_worst
        assert errors == pytest.approx(expected, abs=1e-5)


def test_a_search_goes_as_deep_as_it_is_asked(searched):
    problem, samples, usual = searched
    trials = search.Screening(problem.task(), samples, problem.method, enough=1e-5)
    problem.ladder().search(trials)
    assert trials.least[0] < 5e-5 < min(one.nrmse_avg for one in usual)


def test_every_screened_name_resolves_to_itself(searched):
    problem, _, found = searched
    ladder = problem.ladder()
    assert len({s.rung for s in found}) == len(found)
    for candidate in found:
        rung = ladder.rung(candidate.rung)
        assert (rung.name, rung.work) == (candidate.rung, candidate.work)


@pytest.mark.slow
def test_no_setting_on_a_full_lattice_undercuts_the_search(searched):
    problem, samples, found = searched
    ladder, inputs = problem.ladder(), problem.task().inputs(samples, slice(None))
    lattice = itertools.product(
        range(8, 20, 2), (2, 3, 4, 5, 7, 10), ("rk1", "rk2", "rk4", "ab2", "ab4", "pc3")
    )
    for (points, steps, scheme), fraction in itertools.product(lattice, (0.8, 1)):
        rung = ladder.rung(f"n{points}_dt{5 / steps:.4g}_{scheme}_f{fraction}")
        outputs = problem.method(rung).on_host(inputs)
        errors = problem.task().compare(outputs, samples, slice(None))
        error = search.by_case(errors, 1)[0]
        if 0.001 < error < 0.3:
            least = min(s.work for s in found if s.nrmse_avg <= 1.05 * error)
            assert least <= 1.2 * rung.work, rung.name


def test_released_names_keep_their_meaning():
    ladder = resolve("ks_2d", "small", {}).ladder()
    assert ladder.rung("n16_dt0.5_rk2_f1").fidelity == Fidelity(16, 1, 2, 1.0)
    assert ladder.rung("n24_dt0.08333_rk4_f0.667").fidelity == Fidelity(24, 6, 4, 2 / 3)
    assert ladder.rung(ladder.finer.name) == ladder.finer


def test_a_step_that_divides_no_frame_is_itself_a_snapshot():
    ladder = resolve("ks_2d", "small", {}).ladder()
    assert ladder.rung("n16_dt1.667_ab2_f1").name == "n16_dt1.667_ab2_f1_s3"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("coarse", "rung 'coarse': a name reads like 'n32_dt0.025_rk2_f0.667'"),
        ("n16_dt0.5", "a name reads like"),
        ("n2_dt0.5_rk2_f1", "at least 3 points"),
        ("n16_dt0.5_rk5_f1", "scheme should be one of rk1, "),
        ("n16_dt0_rk2_f1", "dt should be positive"),
        ("n16_dt0.3_rk2_f1", "dt must divide 5; the nearest is 0.2941"),
        ("n16_dt0.5_rk2_f1_s3", "dt must divide 1.66667; the nearest is 0.5556"),
        ("n16_dt0.5_rk2_f1.2", "no more modes than a grid of 16 holds"),
        ("n16_dt0.5_rk2_f1_c64", "at most the stored grid of 32"),
    ],
)
def test_a_name_that_is_no_setting_says_why(name, message):
    with pytest.raises(InputError, match=message):
        resolve("ks_2d", "small", {}).ladder().rung(name)
