"""Choose a learned solver's rung, by training a few at the smallest budget."""

from jaxbreak.analysis import allocation
from jaxbreak.analysis.performance import cost_at
from jaxbreak.study.plan.ledger import Rounds
from jaxbreak.study.plan.search.candidates import FIRST_GAINS
from jaxbreak.study.plan.search.trials import Trials
from jaxbreak.study.setup import configurations


def chosen(trials: Trials) -> Rounds[None]:
    """The greatest speed-up wins, among those that meet the target error if any do."""
    entry, known, ledger = trials.entry, trials.known, trials.ledger
    setup, target = ledger.setup, ledger.setup.study.target_error
    likely, modest = (known.repairable(gain) for gain in FIRST_GAINS[:2])
    rungs = [*likely[:2], *modest[:1]] or [setup.ladder.rung(known.match.name)]
    if entry.options.get("recovery"):
        rungs = known.setup.ladder.carrying(rungs) or rungs
    swept = {name: values[:1] for name, values in entry.sweep.items()}
    entries = [entry.replace(rung=rung.name, sweep=swept) for rung in rungs]
    if not (fitting := list(trials.resolved(entries))):
        configurations(entries[0], setup)  # raises the reason
    fitting = fitting[-1:] if setup.is_brief else fitting
    yield from trials.priced(fitting)
    smallest = min(setup.study.budgets), min(setup.study.data_shares)
    runs = {
        t.entry.rung: trials.sweep.runs(t.configuration, *smallest) for t in fitting
    }
    every_run = [run for seeds in runs.values() for run in seeds]
    yield from ledger.generate(trials.sweep.data(every_run, always=True))
    yield from ledger.train(every_run, is_rough=True)
    timed = yield from trials.timed(fitting, is_rough=True)  # compiled with the steps

    merits = {}
    for trial in timed:
        seeds = runs[trial.entry.rung]
        errors = [errors for run in seeds if (errors := trials.sweep.validation(run))]
        if seeds and len(errors) == len(seeds):
            error = allocation.mean_error(errors, "avg", setup.task.given_frames)
            speed_up = cost_at(known.rungs, max(error, target or 0)) / trial.solve_s
            merits[trial.entry.rung] = error <= (target or 1), speed_up
    if merits:
        best = entry.replace(rung=max(merits, key=merits.__getitem__))
        traced = [trial.configuration for trial in timed if trial.entry == best]
        ledger.chosen += traced or configurations(best, setup, is_choice=True)
