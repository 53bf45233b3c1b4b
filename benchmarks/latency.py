"""A loaded model's `rollout` of one sample, against the latency that its study reports.

The last ratio is to the study's own call, in turns, so that drift does not enter it.
"""

import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np

import jaxbreak
from benchmarks.side_by_side import Ratio, header, row
from jaxbreak.core.layout import FIELDS, FRAMES, START
from jaxbreak.report.numbers import cost, duration
from jaxbreak.solvers import registry
from jaxbreak.timing import clock, latency

MODELS = ["pod_mlp", "ffno", {"name": "learned_solver", "rung": "n12_dt1_rk2_f1"}]


def table() -> Iterator[str]:
    yield header("Model", "The study", "`rollout`", "Ratio", "In turns")
    study = jaxbreak.Study(
        problems="ks_1d", models=MODELS, budgets=1, data_shares=0.2, cost="latency"
    )
    problem = registry.resolve("ks_1d", "small", {})
    starts = {START: problem.sampler()(np.arange(2, dtype=np.uint64))}
    given = problem.method(problem.ladder().reference)(starts)[FIELDS][:, :1]
    with tempfile.TemporaryDirectory() as folder:
        results = jaxbreak.run_study(study, folder, progress=False).results
        for _, result in results.drop_duplicates("model").iterrows():
            model = jaxbreak.load_model(folder, result.checkpoint)
            ours = latency.called(model.rollout, given)
            timed = model.as_method(problem, problem.task()).alone({FRAMES: given})
            rollout_s = latency.cost(ours, is_rough=False).seconds
            once = partial(clock.once, rough_s=rollout_s)
            turns = [once(ours.run) / once(timed.run) for _ in range(15)]
            yield row(
                f"`{result.model}`",
                cost(result.inference_s, result.inference_p99_s),
                duration(rollout_s),
                f"{rollout_s / result.inference_s:.2f}×",
                f"{Ratio(np.array(turns)):.2f}",
            )
