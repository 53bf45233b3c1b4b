"""The time that a race took but that no budget is charged for."""

from jaxbreak.analysis.allocation import optima
from jaxbreak.core import metrics
from jaxbreak.storage.records import Race, Record


def uncharged(race: Race) -> dict[str, float]:
    """Seconds by purpose. Compilation has a row of its own and is in no other."""
    runs = [run for model in race.runs.values() for run in model]
    reported = {
        run.checkpoint: run
        for model in race.runs.values()
        for case in metrics.CASES
        for seeds in optima(model, case, race.given_frames).values()
        for run in seeds
    }.values()
    # Runs share their trajectories, so only the largest set was really generated.
    charged = sum(run.train_s for run in reported) + max(
        (run.data_s for run in reported), default=0
    )
    calibration: list[Record] = [race.generation, *race.step_times, race.calibration]
    ladders: list[Record] = [race.search, *race.rungs]
    training = _working([*race.data, *runs])
    return {
        "timing the reference, and test data": _working(calibration),
        "ladder search and timing": _working(ladders),
        (
            "runs that lost the sweep, validation, scoring, checkpoints and "
            "interruptions"
        ): max(0.0, training - charged),
        "compilation": sum(
            record.compile_s for record in [*calibration, *ladders, *race.data, *runs]
        ),
    }


def _working(records: list[Record]) -> float:
    return sum(record.wall_s - record.compile_s for record in records)
