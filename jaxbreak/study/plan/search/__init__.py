"""The searches among surrogates, which choose on validation data."""

import math
from dataclasses import replace

from jaxbreak.storage.identity import digest
from jaxbreak.storage.records import Minutes
from jaxbreak.study import index
from jaxbreak.study.plan import ladder
from jaxbreak.study.plan.ledger import Ledger, Rounds
from jaxbreak.study.plan.search import meshes, rung
from jaxbreak.study.plan.search.auto import Auto
from jaxbreak.study.plan.search.candidates import Candidates
from jaxbreak.study.plan.search.state import LADDER_SHARE
from jaxbreak.study.plan.search.trials import Trials
from jaxbreak.study.spec import AUTO, ModelEntry

_USUAL_ERROR = 0.02  # what a learned solver aims at, unless the study says


def searched(ledger: Ledger) -> Rounds[None]:
    """Search for each model that needs it, once the solver to beat is known."""
    setup = ledger.setup
    if not (entries := [model for model in setup.study.models if model.is_searched]):
        return
    error = setup.study.target_error or _USUAL_ERROR
    minutes = {e.shown: _minutes(ledger, e) for e in entries if e.name == AUTO}
    first_s = 60 * setup.share * sum(own[0] for own in minutes.values()) or math.inf
    yield from ladder.refined(ledger, error, until_s=LADDER_SHARE * first_s)
    assert ledger.search
    as_searched = replace(setup, ladder=ledger.search.ladder())
    known = Candidates(as_searched, error, index.analysis(ledger))
    if setup.problem.layout.mesh:
        known = yield from meshes.on_meshes(known, ledger)
    ladder_s = ledger.spent_s
    for entry in entries:
        trials = Trials(entry, known, ledger)
        if entry.name == AUTO:
            search = Auto(trials, ledger.spent_s - ladder_s)
            rounds = search.rounds(minutes[entry.shown])
        else:
            rounds = rung.chosen(trials)
        yield from trials.recorded(rounds)


def _minutes(ledger: Ledger, entry: ModelEntry) -> tuple[float, ...]:
    """The minutes of this search, after the fewer that it has had in this folder.

    A search's choices depend on the time that is left. So it retraces them under its
    earlier minutes, which runs nothing again, and only then spends the further ones.
    """
    setup, folder, minutes = ledger.setup, ledger.folder, entry.search.minutes
    question = entry.shown, setup.variant, setup.study.target_error, setup.study.solves
    key = f"minutes-{digest(setup.context_key, *question)}"
    runs = folder.read(key, Minutes).runs if folder.has(key) else ()
    within = (run for run in runs if run[-1] <= minutes)
    longest = max(within, key=lambda run: run[-1], default=())
    if minutes not in longest:
        folder.write(key, Minutes(runs=(*runs, longest := (*longest, minutes))))
    return longest
