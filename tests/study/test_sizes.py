from types import SimpleNamespace

import pytest

from jaxbreak.study.jobs.measure import Entrant
from jaxbreak.study.plan import race, sizes
from tests.helpers import timing


def timed(seconds, size, is_rough=True, call_s=0.001, other=None):
    return timing(
        seconds, batch_size=size, is_rough=is_rough, call_s=call_s, runner_up_size=other
    )


def ledger(is_latency=False, **rungs):
    """Of rungs that have had these timings, one after the other."""

    def job(found):
        return SimpleNamespace(
            done=True,
            subject=SimpleNamespace(is_model=False),
            result=lambda: SimpleNamespace(timing=found),
        )

    timings = {name: list(map(job, own)) for name, own in rungs.items()}
    return SimpleNamespace(
        timings=timings,
        trained={},
        rungs={name: name for name in rungs},
        subject=lambda name: name,
        timing=lambda name: timings[name][-1],
        setup=SimpleNamespace(study=SimpleNamespace(is_latency=is_latency)),
    )


def test_a_rung_borrows_from_the_searched_one_that_is_nearest_in_cost():
    known = ledger(
        near=[timed(1.2, 8), timed(0.7, 32, False)],
        far=[timed(1.9, 8), timed(1.8, 2, False)],
        own=[timed(1.0, 8)],
    )
    assert sizes.lender(known, timed(1.0, 8)).batch_size == 32
    assert sizes.to_search(known, {"near", "own", "the reference"}) == []


@pytest.mark.parametrize(
    ("own", "is_latency"),
    [
        (timed(3.0, 8), False),
        (timed(1.0, 16), False),
        (timed(1.0, 8, call_s=0.5), False),
        (timed(1.0, 8, call_s=None), False),
        (timed(1.0, 8), True),
    ],
    ids=["dearer", "another usual size", "slow", "never raced", "a latency"],
)
def test_a_rung_that_is_like_no_other_has_its_own_search(own, is_latency):
    searched = [timed(1.2, 8), timed(0.7, 32, False)]
    known = ledger(is_latency, searched=searched, own=[own])
    assert sizes.to_search(known, {"own"}) == ["own"]


def test_of_rungs_that_are_alike_only_one_is_searched():
    known = ledger(a=[timed(1.0, 8)], b=[timed(1.3, 8)], c=[timed(9.0, 8)])
    assert sizes.to_search(known, {"a", "b", "c"}) == ["a", "c"]


@pytest.mark.parametrize(
    ("best", "second", "is_close", "other"),
    [(32, None, False, 32), (32, 8, True, 32), (8, 32, True, 32), (8, 32, False, None)],
)
def test_a_rung_races_at_its_own_size_and_at_a_borrowed_one(
    best, second, is_close, other
):
    lender = [timed(1.2, 8), timed(1.0, best, False, other=second)]
    lineup = race.Lineup(ledger(lender=lender), None)
    lineup.entrants["own"] = Entrant(None, timed(1.0, 8))
    lineup.borrow("own", with_runner_up=is_close)
    found = lineup.entrants["own"].timing
    assert (found.batch_size, found.runner_up_size) == (8, other)
