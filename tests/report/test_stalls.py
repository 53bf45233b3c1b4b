import pytest

from jaxbreak.core.measurement import CurvePoint
from jaxbreak.report import caveats
from tests.helpers import comparison, run


@pytest.mark.parametrize(("halfway_s", "lost_s"), [(70, 60), (45, None), (10, 60)])
def test_a_run_that_stalled_for_most_of_its_time_is_named(halfway_s, lost_s):
    curve = [
        CurvePoint(train_s=seconds, steps=steps, loss=1.0, validation=None)
        for seconds, steps in [(halfway_s, 500), (80, 1000)]
    ]
    measured = comparison([run(0.1, steps=1000, curve=curve)], {"fine": (0.01, 6.0)})
    said = [sentence.partition(" on ")[0] for sentence in caveats.on_stalls(measured)]
    assert said == ([f"net lost {lost_s} s of its 80 s of training"] if lost_s else [])
