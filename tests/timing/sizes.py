from unittest import mock

import numpy as np

from jaxbreak.core.method import Call
from jaxbreak.timing import batch_size, clock, throughput


def timed_at_best(cost_at, start, largest):
    """The timing of work whose cost for each sample is known at every batch size."""

    def call_at(size):
        seconds = size * cost_at(size)
        return Call(lambda: seconds, size)

    with mock.patch.multiple(
        clock,
        warm_up=lambda run: run(),
        once=lambda run, *_: run(),
        sample=lambda run, _, is_rough: (np.array([run()]), False),
    ):
        sizes = batch_size.around(start, largest)
        return throughput.at_best_size(call_at, start, sizes)


def fastest(cost_at, start, largest):
    return timed_at_best(cost_at, start, largest).batch_size
