from collections import Counter

import numpy as np
import pytest

from jaxbreak.analysis.results import Analysis
from jaxbreak.core.method import Call
from jaxbreak.timing import turns
from tests.helpers import FakeClock, comparison, run, timing

SITTINGS = turns._MOST_SITTINGS


@pytest.fixture(autouse=True)
def all_sittings(monkeypatch):
    monkeypatch.setattr(turns, "_MOST_SITTINGS", SITTINGS)


class Machine:
    """Its calls take `slowness(time)` times as long as they should, and are counted."""

    def __init__(self, slowness=lambda time: 1):
        self.now, self.slowness, self.calls = FakeClock(), slowness, Counter()

    def call(self, seconds, samples=1):
        def solve():
            self.calls[seconds] += 1
            self.now.time += seconds * self.slowness(self.now.time)

        return Call(solve, samples)

    def in_turns(self, **seconds):
        methods = {name: [self.call(s)] for name, s in seconds.items()}
        return turns.in_turns(methods, self.now)


def test_samples_are_seconds_for_one_input():
    machine = Machine()
    timed = turns.in_turns({"batched": [machine.call(0.001, samples=8)]}, machine.now)
    np.testing.assert_allclose(timed.samples["batched"], [0.001 / 8] * turns.ROUNDS)
    np.testing.assert_allclose(timed.pace, 1)


@pytest.mark.parametrize(
    "slowness",
    [lambda time: np.interp(time, [0.6, 5.6], [1, 2]), lambda time: 1 + (time > 2.5)],
    ids=["gradual", "sudden"],
)
def test_a_machine_that_slows_to_half_its_speed_leaves_the_ratios_alone(slowness):
    seconds = {"a": 0.002, "b": 0.01, "c": 0.02, "d": 0.04, "slow": 0.25}
    timed = Machine(slowness).in_turns(**seconds)
    factors = {name: np.median(timed.samples[name]) / s for name, s in seconds.items()}
    assert timed.pace.max() / timed.pace.min() > 1.8
    # What the speed does within a round stays, and rounds with a slow call are long.
    assert factors.pop("slow") == pytest.approx(factors["a"], rel=0.06)
    assert max(factors.values()) / min(factors.values()) < 1.01
    assert timed.unsteady


def test_a_slow_method_sits_rounds_out():
    machine = Machine()
    timed = machine.in_turns(a=0.02, b=0.03, slow=0.125, slowest=turns.LONGEST_CALL_S)
    counts = {name: len(samples) for name, samples in timed.samples.items()}
    assert counts == {"a": turns.ROUNDS, "b": turns.ROUNDS, "slow": 32, "slowest": 5}
    assert machine.calls[turns.LONGEST_CALL_S] == 1 + 5  # one warms it up
    np.testing.assert_allclose(timed.samples["slow"], 0.125)


@pytest.mark.parametrize("best", [0, 1])
def test_the_form_that_is_faster_for_each_input_is_kept(best):
    machine = Machine()
    forms = [machine.call(0.02)]
    forms.insert(best, machine.call(0.04, samples=4))
    timed = turns.in_turns({"method": forms}, machine.now)
    assert timed.form == {"method": best}
    np.testing.assert_allclose(timed.samples["method"], 0.01)
    assert machine.calls[0.02] < turns.ROUNDS < machine.calls[0.04]


def test_a_form_that_is_clearly_slower_drops_out_after_three_rounds():
    machine = Machine()
    forms = [machine.call(0.03), machine.call(0.02), machine.call(0.025)]
    assert turns.in_turns({"method": forms}, machine.now).form == {"method": 1}
    assert machine.calls[0.03] == machine.calls[0.025] == 3 + 3  # with its warm-up


def test_noise_that_is_twice_their_difference_seldom_picks_the_slower_form():
    random, picked = np.random.default_rng(0), []
    for _ in range(100):
        machine = Machine(lambda time: random.lognormal(sigma=0.2))
        methods = {"network": [machine.call(0.022), machine.call(0.02)]}
        picked.append(turns.in_turns(methods, machine.now).form["network"])
    assert np.mean(picked) >= 0.94


def test_a_form_that_is_fastest_only_without_the_other_methods_is_dropped():
    machine, last = Machine(), [None]

    def call(name, seconds, after_the_solver):
        def solve():
            machine.now.time += after_the_solver if last[0] == "solver" else seconds
            last[0] = name

        return Call(solve, 1)

    forms = [call("fragile", 0.02, 0.04), call("steady", 0.022, 0.022)]
    solvers = {f"rung {i}": [call("solver", 0.02, 0.02)] for i in range(8)}
    timed = turns.in_turns({"network": forms, **solvers}, machine.now)
    assert timed.form["network"] == 1
    np.testing.assert_allclose(timed.samples["network"], 0.022)


def test_a_form_is_not_dropped_for_a_slow_moment_in_its_warm_up():
    machine = Machine(lambda time: 1 + (time < 0.12))
    forms = [machine.call(0.02), machine.call(0.03)]
    assert turns.in_turns({"method": forms}, machine.now).form == {"method": 0}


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
    assert Machine(slowness).in_turns(a=0.02, b=0.02, c=0.02).unsteady == unsteady


def unequally_slowed(is_busy, network, rung):
    """A race that the network wins twice over, unless the machine is busy."""
    now = FakeClock()

    def call(seconds, when_busy):
        def solve():
            now.time += seconds * (when_busy if is_busy(now.time) else 1)

        return Call(solve, 1)

    methods = {"network": [call(0.02, network)], "rung": [call(0.04, rung)]}
    return result_of(turns.in_turns(methods, now), "network", "rung")


def result_of(timed, *names):
    network, rung = (timing(*timed.samples[name], in_turns=True) for name in names)
    pace = tuple(timed.pace)
    measured = comparison([run(0.1, network)], {"b": (0.01, rung)}, pace=pace)
    return Analysis(measured).results[0]


def test_a_busy_spell_that_slows_one_method_more_is_outlasted():
    """It takes most of the first sitting, so that alone would give a ratio of 2.4."""
    row = unequally_slowed(lambda time: time < 3.2, 1.5, 1.8)
    assert row.speed_up == pytest.approx(2)


def test_a_machine_that_becomes_busy_for_good_does_not_outvote_the_quiet_rounds():
    row = unequally_slowed(lambda time: time > 2, 1.3, 1.43)
    assert row.speed_up == pytest.approx(2)


def test_the_interval_holds_the_truth_though_most_rounds_were_busy():
    row = unequally_slowed(lambda time: time > 1, 1.3, 1.43)
    assert row.speed_up_low == pytest.approx(2)
    assert row.speed_up_high == pytest.approx(2.2)


@pytest.mark.parametrize("seconds", [0.02, 0.2, 0.4])
def test_a_machine_that_becomes_busy_for_good_is_unsteady_however_slow_the_calls(
    seconds,
):
    machine = Machine(lambda time: 1 + (time > 1 + 10 * seconds))
    assert machine.in_turns(a=seconds, b=seconds, c=seconds).unsteady


def test_further_sittings_do_not_make_even_noise_seem_wider(monkeypatch):
    def swing():
        random = np.random.default_rng(0)
        machine = Machine(lambda time: random.lognormal(sigma=0.18))
        return np.mean([machine.in_turns(a=0.02, b=0.02).swing for _ in range(20)])

    pooled = swing()
    monkeypatch.setattr(turns, "_MOST_SITTINGS", 1)
    assert pooled == pytest.approx(swing(), rel=0.03)


def test_a_large_batch_that_loses_takes_no_rounds_from_its_method():
    machine = Machine()
    forms = [machine.call(0.05), machine.call(1.0, 16), machine.call(4.0, 64)]
    timed = turns.in_turns({"method": forms, "b": [machine.call(0.02)]}, machine.now)
    assert len(timed.samples["method"]) == turns.ROUNDS
    assert machine.calls[4.0] == 1  # its warm-up


@pytest.mark.parametrize(
    ("seconds", "most", "rounds"),
    [(0.02, 40, 160), (0.1, 40, 120), (0.1, turns.FEWEST_ROUNDS, 5)],
    ids=["four sittings", "within a minute", "no close race"],
)
def test_a_machine_that_stays_busy_gets_only_so_many_sittings(seconds, most, rounds):
    machine = Machine(lambda time: 1 + (time % 3 > 1))
    methods = {name: [machine.call(seconds * 0.99)] for name in "abc"}
    timed = turns.in_turns(methods, machine.now, dict.fromkeys(methods, most))
    assert len(timed.pace) == len(timed.samples["a"]) == rounds and timed.unsteady


def test_two_slow_methods_share_their_rounds():
    timed = Machine(lambda time: 1 + time / 50).in_turns(a=1.0, b=1.5)
    assert len(timed.pace) == len(timed.samples["a"]) == len(timed.samples["b"]) == 5
    assert timed.pace.max() / timed.pace.min() > 1.15
    np.testing.assert_allclose(timed.samples["b"] / timed.samples["a"], 1.5, rtol=0.04)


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
        timed = machine.in_turns(**dict(zip("abc", seconds, strict=False)))
        row = result_of(timed, "a", "b")
        held.append(row.speed_up_low <= seconds[1] / seconds[0] <= row.speed_up_high)
    assert np.mean(held) >= 0.8


def test_the_forms_of_a_slow_method_meet_in_the_same_rounds():
    machine, played = Machine(), []

    def call(name, seconds):
        def solve():
            machine.now.time += seconds
            played.append(name)

        return Call(solve, 1)

    methods = {"slow": [call("one", 0.4), call("other", 0.5)]}
    turns.in_turns(methods | {n: [call(n, 0.02)] for n in "ab"}, machine.now)
    rounds = np.cumsum([name == "a" for name in played])
    one, other = (rounds[np.array(played) == name] for name in ("one", "other"))
    assert np.abs(one[: len(other)] - other).max() <= 1


def test_a_call_of_many_seconds_gets_two_rounds_unless_its_race_is_close():
    machine = Machine()
    seconds = {"a": 0.02, "b": 0.02, "far": 15.0, "close": 3.0}
    methods = {name: [machine.call(s)] for name, s in seconds.items()}
    timed = turns.in_turns(methods, machine.now, {"far": turns.FEWEST_ROUNDS})
    np.testing.assert_allclose(timed.samples["far"], [15.0] * 2)
    np.testing.assert_allclose(timed.samples["close"], [3.0] * 5)
