"""Rungs that are much alike share one search for the fastest batch size.

Every size that is tried must be compiled, which takes far longer than timing it.
"""

from collections.abc import Collection, Iterator

from jaxbreak.core.measurement import Timing
from jaxbreak.solvers.ladder import Rung
from jaxbreak.study.plan.ledger import Ledger
from jaxbreak.timing.turns import STOPPING


def searched(ledger: Ledger) -> Iterator[tuple[Timing, Timing]]:
    """The rough timing and the careful one of each rung that has had both."""
    for first, *later in ledger.timings.values():
        if later and later[-1].done and first.done and not first.subject.is_model:
            yield first.result().timing, later[-1].result().timing


def lender(ledger: Ledger, rough: Timing) -> Timing | None:
    """The careful timing of the rung that is most like one with this rough timing."""
    alike = [pair for pair in searched(ledger) if _are_alike(ledger, rough, pair[0])]
    return min(alike, key=lambda pair: _apart(rough, pair[0]))[1] if alike else None


def to_search(ledger: Ledger, names: Collection[str]) -> list[Rung]:
    """Those of these rungs that are roughly timed, and can borrow from no other."""
    chosen: dict[str, Timing] = {}
    for name in sorted(ledger.rungs.keys() & names):
        job = ledger.timing(ledger.subject(ledger.rungs[name]))
        if job and job.done and (own := job.result().timing).is_rough:
            is_covered = any(
                _are_alike(ledger, own, other) for other in chosen.values()
            )
            if not (is_covered or lender(ledger, own)):
                chosen[name] = own
    return [ledger.rungs[name] for name in chosen]


def _are_alike(ledger: Ledger, one: Timing, other: Timing) -> bool:
    """Whether they have one usual batch size and about one cost, and race quickly."""
    is_near = one.batch_size == other.batch_size and _apart(one, other) < 2
    return (
        is_near and STOPPING.is_quick(one.call_s) and not ledger.setup.study.is_latency
    )


def _apart(one: Timing, other: Timing) -> float:
    return max(one.seconds / other.seconds, other.seconds / one.seconds)
