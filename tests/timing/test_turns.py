import itertools
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from jaxbreak.analysis.results import Analysis
from jaxbreak.core.method import Call
from jaxbreak.storage.records import Turns
from jaxbreak.study.jobs.measure import Entrant, Race
from jaxbreak.timing import turns
from tests.helpers import FakeClock, comparison, run, timing

FEWEST, MOST = turns.STOPPING.fewest_rounds, turns.STOPPING.most_rounds


@pytest.fixture(autouse=True)
def cpu(monkeypatch):
    """The CPU time of a process on two cores, which stands still unless it is moved."""
    monkeypatch.setattr(turns, "process_time", used := FakeClock())
    monkeypatch.setattr(turns.devices, "cores", lambda: 2)
    return used


class Machine:
    """Its calls take `slowness(time)` times as long as they should, and are counted.

    Given the `cpu`, they use both cores, and are slow since other programs take those.
    """

    def __init__(self, slowness=lambda time: 1, cpu=None):
        self.now, self.slowness, self.calls = FakeClock(), slowness, Counter()
        self.cpu = cpu or FakeClock()

    def call(self, seconds, samples=1):
        def solve():
            self.calls[seconds] += 1
            self.now.time += seconds * self.slowness(self.now.time)
            self.cpu.time += 2 * seconds

        return Call(solve, samples)

    def in_turns(self, *pairs, **seconds):
        methods = {name: [self.call(s)] for name, s in seconds.items()}
        return turns.in_turns(methods, list(map(tuple, pairs)), now=self.now)


def rounds(timed):
    return [len(samples) for samples in timed.samples.values()]


def result_of(timed, *names):
    network, rung = (timing(*timed.samples[name], in_turns=True) for name in names)
    pace = tuple(timed.pace)
    measured = comparison([run(0.1, network)], {"b": (0.01, rung)}, pace=pace)
    return Analysis(measured).results[0]


def test_samples_are_seconds_for_one_input():
    machine = Machine()
    timed = turns.in_turns({"a": [machine.call(0.001, samples=8)]}, [], now=machine.now)
    np.testing.assert_allclose(timed.samples["a"], [0.001 / 8] * FEWEST)
    np.testing.assert_allclose(timed.pace, 1)


@pytest.mark.parametrize(
    ("first", "later", "cost_s"),
    [(2, [1.5, 1.5, 2], 0.02), (1, [1], 0.04), (2, [1.5, 1.6, 1.5], 0.025)],
    ids=["most takes share a core", "a serial method", "the takes are limited"],
)
def test_a_turn_is_retaken_until_it_gets_its_cores(cpu, first, later, cost_s):
    """The warm-up and the first turn keep `first` cores busy."""
    now, busy = FakeClock(), itertools.chain([first] * 3, itertools.cycle(later))

    def solve():
        now.time += 0.04 / next(busy)
        cpu.time += 0.04

    timed = turns.in_turns({"a": [Call(solve, 1)]}, [], now=now)
    assert np.median(timed.samples["a"]) == pytest.approx(cost_s)


def test_retakes_do_not_favour_a_quick_call_over_a_long_one(cpu):
    random = np.random.default_rng(0)
    machine = Machine(lambda _: random.uniform(1, 1.35), cpu)
    races = (machine.in_turns("ab", a=0.07, b=0.11).samples for _ in range(50))
    ratios = [np.median(samples["b"] / samples["a"]) for samples in races]
    assert np.mean(ratios) == pytest.approx(0.11 / 0.07, rel=0.025)


def test_retakes_do_not_hide_the_spells_of_a_busy_machine(cpu):
    machine = Machine(lambda time: 1 + time // 0.25 % 2, cpu)
    spells = machine.in_turns("ab", a=0.06, b=0.06)
    assert spells.unsteady


def test_an_accelerators_turns_do_not_follow_the_hosts_cores(monkeypatch):
    assert turns.STOPPING.takes([0.01]) == turns.STOPPING.most_takes
    monkeypatch.setattr(turns.devices, "has_accelerator", lambda: True)
    assert turns.STOPPING.takes([0.01]) == 1


def test_only_a_race_that_is_undecided_goes_on_to_the_cap():
    timed = Machine().in_turns("ab", "ac", a=0.02, b=0.0204, c=1.0, d=0.02)
    assert rounds(timed) == [MOST, MOST, FEWEST, FEWEST]


@pytest.mark.parametrize(
    ("ratio", "sigma", "fewest", "most"),
    [(1.01, 0, 9, 12), (50, 0.3, 9, 12), (1.01, 0.3, 30, MOST)],
    ids=["a tie that is known", "far apart but scattered", "open and scattered"],
)
def test_once_patience_ends_only_an_open_verdict_gets_more_rounds(
    ratio, sigma, fewest, most
):
    random = np.random.default_rng(0)
    machine, other = Machine(lambda _: random.lognormal(sigma=sigma)), 0.5 / (1 + ratio)
    timed = machine.in_turns("ab", a=other, b=0.5 - other)
    assert fewest <= len(timed.pace) <= most


def test_slow_bystanders_do_not_cut_a_close_race_short():
    slow = dict.fromkeys("cdefgh", 0.9)
    assert rounds(Machine().in_turns("ab", a=0.02, b=0.0204, **slow))[0] > 2 * FEWEST


def test_slow_methods_that_are_far_apart_get_hardly_more_than_the_fewest_rounds():
    random = np.random.default_rng(0)
    machine = Machine(lambda _: random.lognormal(sigma=0.1))
    assert len(machine.in_turns("ab", a=0.03, b=1.5).pace) <= FEWEST + 2


def test_of_the_rungs_that_may_be_the_match_only_the_fastest_stays_in_the_race():
    timed = Machine().in_turns("abcd", a=0.02, b=0.03, c=0.0204, d=0.025)
    assert rounds(timed) == [MOST, FEWEST, MOST, FEWEST]


def test_a_noisier_machine_gets_more_rounds_and_the_same_accuracy():
    def outcome(sigma):
        random = np.random.default_rng(0)
        machines = [Machine(lambda _: random.lognormal(sigma=sigma)) for _ in range(40)]
        races = [one.in_turns("ab", a=0.02, b=0.04) for one in machines]
        ratios = [np.median(x.samples["b"]) / np.median(x.samples["a"]) for x in races]
        assert np.quantile(np.abs(np.log(ratios) - np.log(2)), 0.8) < 0.05
        return np.mean([len(one.pace) for one in races])

    assert outcome(0.01) == FEWEST and 2 * FEWEST < outcome(0.08) < MOST


@pytest.mark.parametrize(
    "slowness",
    [lambda time: np.interp(time, [0.6, 2.8], [1, 2]), lambda time: 1 + (time > 2.5)],
    ids=["gradual", "sudden"],
)
def test_a_machine_that_slows_to_half_its_speed_leaves_the_ratios_alone(slowness):
    seconds = {"a": 0.04, "b": 0.04, "c": 0.02, "d": 0.02, "early": 0.01}
    machine = Machine(slowness)
    methods = {name: [machine.call(s)] for name, s in seconds.items()}
    patient = turns.Stopping(unsteady=3)
    timed = turns.in_turns(methods, [("a", "b"), ("c", "d")], patient, machine.now)
    factors = [np.median(timed.samples[name]) / s for name, s in seconds.items()]
    assert timed.pace.max() / timed.pace.min() > 1.8
    assert max(factors) / min(factors) < 1.01


@pytest.mark.parametrize("best", [0, 1])
def test_the_form_that_is_faster_for_each_input_is_kept(best):
    machine = Machine(lambda time: 1 + (time < 0.12))  # a slow moment in the warm-up
    forms = [machine.call(0.02)]
    forms.insert(best, machine.call(0.04, samples=4))
    timed = turns.in_turns({"method": forms}, [], now=machine.now)
    assert timed.form == {"method": best}
    np.testing.assert_allclose(timed.samples["method"], 0.01)


def test_a_form_that_is_fastest_only_without_the_other_methods_is_dropped():
    machine, last = Machine(), [None]

    def call(name, seconds, after_the_solver):
        def solve():
            machine.now.time += after_the_solver if last[0] == "solver" else seconds
            last[0] = name

        return Call(solve, 1)

    forms = [call("fragile", 0.02, 0.04), call("steady", 0.022, 0.022)]
    solvers = {f"rung {i}": [call("solver", 0.02, 0.02)] for i in range(30)}
    timed = turns.in_turns({"network": forms, **solvers}, [], now=machine.now)
    assert timed.form["network"] == 1
    np.testing.assert_allclose(timed.samples["network"], 0.022)


@pytest.mark.parametrize(
    ("slowness", "unsteady"),
    [
        (lambda time: 1, False),
        (lambda time: 1 + 0.2 * (time > 0.8), False),
        (lambda time: 1 + 2 * (0.8 < time < 1), False),
        (lambda time: 1 + (1 < time < 3), False),
        (lambda time: 1 + (time % 3 > 1), True),
    ],
    ids=["steady", "a small drift", "one hiccup", "a job that ends", "another job"],
)
def test_only_a_wide_and_lasting_swing_is_unsteady(slowness, unsteady):
    timed = Machine(slowness).in_turns("ab", "bc", a=0.02, b=0.02, c=0.02)
    assert timed.unsteady == unsteady


def test_the_interval_holds_the_truth_though_most_rounds_were_busy():
    """The machine slows the rung by a tenth more than the network."""
    now = FakeClock()

    def call(seconds, when_busy):
        def solve():
            now.time += seconds * (when_busy if now.time > 0.3 else 1)

        return Call(solve, 1)

    methods = {"network": [call(0.02, 1.2)], "rung": [call(0.04, 1.32)]}
    timed = turns.in_turns(methods, [("network", "rung")], now=now)
    row = result_of(timed, "network", "rung")
    assert row.speed_up_low < 2.1 and row.speed_up_high == pytest.approx(2.2)


@pytest.mark.parametrize(
    "seconds",
    [(0.02, 0.04), (0.02, 0.04, 0.03), (1.0, 1.5), (0.02, 0.4), (0.02, 0.4, 0.03)],
    ids=str,
)
def test_the_interval_of_a_speed_up_holds_the_truth_however_few_take_turns(seconds):
    """Each call has 5% of noise, and the interval should hold in nine races of ten."""
    random, held = np.random.default_rng(0), []
    for _ in range(40):
        machine = Machine(lambda time: random.lognormal(sigma=0.05))
        timed = machine.in_turns("ab", **dict(zip("abc", seconds, strict=False)))
        row = result_of(timed, "a", "b")
        held.append(row.speed_up_low <= seconds[1] / seconds[0] <= row.speed_up_high)
    assert np.mean(held) >= 0.8


def test_a_call_of_many_seconds_gets_two_rounds_unless_its_race_is_close():
    timed = Machine().in_turns("ab", "cd", a=0.02, b=15.0, c=3.0, d=3.1, e=4.0)
    assert rounds(timed) == [FEWEST, 2, FEWEST + 1, FEWEST + 1, 2]


def test_a_later_race_adds_its_new_entrants_at_the_pace_of_the_first():
    def raced(**seconds):
        return Turns(timings={k: timing(s) for k, s in seconds.items()}, pace=(1.0,))

    both = raced(a=1.0, b=2.0, c=9.0).joined(raced(a=2.0, b=4.0, new=3.0))
    costs = {key: one.seconds for key, one in both.timings.items()}
    assert costs == {"a": 1, "b": 2, "c": 9, "new": 1.5}


@pytest.mark.parametrize(("new_s", "goes_on"), [(0.03, False), (0.0199, True)])
def test_a_known_tie_is_raced_again_only_while_a_newcomer_may_decide_it(new_s, goes_on):
    machine, seconds = Machine(), {"a": 0.02, "b": 0.02, "new": new_s}
    methods = {name: [machine.call(s)] for name, s in seconds.items()}
    timed = turns.in_turns(methods, [(*seconds,)], now=machine.now, known={"a", "b"})
    assert (max(rounds(timed)) > FEWEST) == goes_on


def test_a_race_records_the_batch_size_that_won(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(turns, "in_turns", partial(turns.in_turns, now=machine.now))
    forms = {32: partial(machine.call, 0.04, 32), 8: partial(machine.call, 0.008, 8)}
    monkeypatch.setattr(Race, "_forms", lambda *_: {"a": forms})
    entrants = {"a": Entrant("a", timing(1.0, batch_size=32, runner_up_size=8))}
    race = Race(SimpleNamespace(is_brief=False), None, entrants, ())
    won = race.run().timings["a"]
    assert (won.batch_size, won.runner_up_size) == (8, None)
    assert won.seconds == pytest.approx(0.001)


def test_a_later_race_repeats_only_what_puts_its_newcomers_on_the_same_clock():
    timed = dict.fromkeys(["net", "other", "a", "b", "c"], timing(1.0, batch_size=8))
    earlier = SimpleNamespace(result=lambda: Turns(timings=timed, pace=(1.0,)))
    alone = timing(1.0, batch_size=32, runner_up_size=8)
    entrants = {key: Entrant(key, alone, True) for key in [*timed, "new"]}

    def later(*heats, due=()):
        return Race(None, None, entrants, heats).after(earlier, {*due})

    match = later(("net", "new", "b", "a", "c"), ("other", "c", "a"))
    assert match.heats == (("net", "new", "b"),)
    sizes = {
        key: (one.timing.batch_size, one.timing.runner_up_size)
        for key, one in match.entrants.items()
    }
    assert sizes == {"net": (8, None), "new": (32, 8), "b": (8, None)}
    assert later(("net", "a", "b", "new"), due=["new"]).heats == (("net", "a", "new"),)
    assert later(("net", "a", "b", "new")) is None
