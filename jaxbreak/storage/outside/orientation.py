"""Read all arrays of a data set in one direction, by their coordinates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxbreak.core import points
from jaxbreak.core.errors import InputError
from jaxbreak.storage.outside.axes import CHANNEL, FRAME, Variable
from jaxbreak.storage.outside.samples import Shard

_JITTER = 0.25  # of a frame's interval, as adaptive steps leave in the times of output


def alike(
    shards: Sequence[Shard], leader: str, has_inputs: bool, is_strict: bool
) -> list[Shard]:
    """The shards with time ascending, and with space as the first one has it.

    Args:
        leader: The array whose directions the first shard's other arrays take.
        has_inputs: Whether a model can be told that a shard's domain is another.
        is_strict: Whether to refuse a shard that has other points or times.
    """
    own = shards[0].variables
    first = {name: _oriented(one, own[leader]) for name, one in own.items()}
    result = [replace(shards[0], variables=first)]
    for shard in shards[1:]:
        variables = {n: _oriented(x, first[n]) for n, x in shard.variables.items()}
        for name, one in variables.items():
            one = with_channels(one, first[name].labels)
            variables[name] = one = _at_the_times_of(one, first[name])
            for axis in (FRAME, *one.space) if is_strict else ():
                _require_same_points(one, first[name], axis, has_inputs)
        result.append(replace(shard, variables=variables))
    return result


def with_channels(variable: Variable, wanted: Sequence[str]) -> Variable:
    """Read labelled channels in this order. Other labels are matched by position."""
    own = variable.labels
    if len({*own}) != len(wanted) or len(own) != len(wanted) or own == tuple(wanted):
        return variable
    if {*own} == {*wanted}:
        stored = variable.orders.get(CHANNEL, np.arange(len(own)))
        order = stored[[own.index(label) for label in wanted]]
        return replace(variable, orders={**variable.orders, CHANNEL: order})
    pairs = zip(own, wanted, strict=True)
    if any(x != y and x in wanted and not x.isdigit() for x, y in pairs):
        raise InputError(
            f"{variable.array.file.name} has the channels {', '.join(own)}, and not "
            f"{', '.join(wanted)}; give them those labels, or that order"
        )
    return variable


def _oriented(variable: Variable, like: Variable) -> Variable:
    orders = {}
    if (times := variable.points(FRAME)) is not None:
        orders[FRAME] = np.argsort(times, kind="stable")
    for axis in variable.space:
        own, wanted = variable.points(axis), like.points(axis)
        if own is None or wanted is None or variable is like:
            continue
        if len(own) == len(wanted) and (same := _places(own, wanted)) is not None:
            orders[axis] = same
        elif (own[0] > own[-1]) != (wanted[0] > wanted[-1]):
            orders[axis] = np.arange(len(own))[::-1]
    changed = {a: x for a, x in orders.items() if (x != np.arange(len(x))).any()}
    return replace(variable, orders={**variable.orders, **changed})


def _places(own: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """Where the wanted points are, also if longitudes count from another meridian."""
    if (found := points.places(own, wanted)) is not None or not np.ptp(wanted) > 180:
        return found
    return points.places(own % 360, wanted % 360)


def _at_the_times_of(variable: Variable, like: Variable) -> Variable:
    """Leave out the frames that the first shard lacks, if it has all the others."""
    own, wanted = variable.points(FRAME), like.points(FRAME)
    if own is None or wanted is None or len(own) <= len(wanted):
        return variable
    frames = points.places(own - own[0], wanted - wanted[0])
    if frames is None or (points.is_numbering(own) and points.is_numbering(wanted)):
        return variable
    stored = variable.orders.get(FRAME, np.arange(len(own)))
    return replace(variable, orders={**variable.orders, FRAME: stored[frames]})


def _require_same_points(
    variable: Variable, like: Variable, axis: str, may_stretch: bool
) -> None:
    own, wanted = variable.points(axis), like.points(axis)
    if own is None or wanted is None or len(own) != len(wanted):
        return
    if axis != FRAME and _places(own, wanted) is not None:
        return
    ours, theirs = own - own[0], wanted - wanted[0]
    ours = ours * theirs[-1] / ours[-1] if may_stretch else ours
    step = np.abs(np.diff(wanted)).mean()
    allowed = _JITTER * step if axis == FRAME else points.tolerance(wanted)
    if np.abs(ours - theirs).max() > allowed:
        what = "times" if axis == FRAME else like.dimensions.get(axis, axis)
        raise InputError(
            f"{variable.array.file.name} has the {what} {points.shown(own)}, and "
            f"{like.array.file.name} has {points.shown(wanted)}; a model cannot tell "
            "them apart, so save all alike, or give what differs as one of the `inputs`"
        )
