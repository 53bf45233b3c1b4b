"""Choose how many iterations an inversion takes, on validation data for both sides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from jaxbreak.analysis import performance
from jaxbreak.analysis.performance import Match, Performance
from jaxbreak.core import pareto
from jaxbreak.core.task import PRIOR_MEAN

#: An inversion with up to this many times another's error is as accurate. Errors level
#: off at the noise, where smaller differences are chance.
AS_GOOD = 1.02

_GAIN = 0.998  # more iterations must leave less than this share of the error
_DOUBT = 1.25  # the factor by which an estimated cost or error may be off


@dataclass(frozen=True)
class Stop:
    """An inversion through one method, that ends after a number of iterations.

    Attributes:
        nrmse: Its error on validation data.
        solve_s: An estimate from a few iterations.
    """

    method: str
    iterations: int
    nrmse: float
    solve_s: float

    @property
    def performance(self) -> Performance:
        return Performance(self.method, self.nrmse, self.solve_s)


def worthwhile(errors: Mapping[int, float]) -> list[int]:
    """The numbers of iterations that are more accurate than any fewer."""
    first, *others = sorted(errors)
    gaining = pareto.front([errors[count] for count in others], _GAIN, errors[first])
    return [first, *(others[i] for i in gaining)]


def stops(method: str, errors: Mapping[int, float], each_s: float) -> list[Stop]:
    """A method's worthwhile stopping points, of which the last is the most accurate."""
    return [Stop(method, n, errors[n], n * each_s) for n in worthwhile(errors)]


def near_front(ladder: Sequence[Stop]) -> list[Stop]:
    """The stops for which no other is as accurate and clearly faster."""
    costs, errors = [one.solve_s for one in ladder], [one.nrmse for one in ladder]
    return list(compress(ladder, ~pareto.beaten(costs, errors, _DOUBT)))


def race(surrogate: Stop, ladder: Sequence[Stop], prior_error: float) -> Match:
    """Compare a surrogate's inversion with the rungs' and with the prior's mean."""
    rungs = [replace(stop.performance, tolerance=AS_GOOD) for stop in ladder]
    prior = Performance(PRIOR_MEAN, prior_error, 0)
    return performance.compare(surrogate.performance, [prior, *rungs])


def of_surrogate(
    own: Sequence[Stop], ladder: Sequence[Stop], prior_error: float
) -> list[Stop]:
    """A surrogate's most accurate stop, and its most accurate one that pays off.

    If none pays off, the second is the one that comes nearest. Like a rung, it stops
    once it is as good as at its best. Where on the level part of its errors the least
    lies is chance, and would change its cost several times over.
    """
    enough = next(i for i, s in enumerate(own) if s.nrmse <= AS_GOOD * own[-1].nrmse)
    own = own[: enough + 1]
    speed_ups = {s: race(s, ladder, prior_error).speed_up or 0 for s in reversed(own)}
    paying = [stop for stop, speed_up in speed_ups.items() if speed_up > 1]
    second = paying[0] if paying else max(speed_ups, key=speed_ups.__getitem__)
    return list(dict.fromkeys([second, own[-1]]))
