"""The searches among surrogates, which choose on validation data."""

from jaxbreak.study import index
from jaxbreak.study.plan import ladder
from jaxbreak.study.plan.ledger import Ledger, Rounds
from jaxbreak.study.plan.search import meshes, rung
from jaxbreak.study.plan.search.auto import Auto
from jaxbreak.study.plan.search.candidates import Candidates
from jaxbreak.study.plan.search.trials import Trials
from jaxbreak.study.spec import AUTO

_USUAL_ERROR = 0.02  # what a learned solver aims at, unless the study says
_LADDER_SHARE = 0.3  # of a search's time, after which the cost to beat is known enough


def searched(ledger: Ledger) -> Rounds[None]:
    """Search for each model that needs it, once the solver to beat is known."""
    setup = ledger.setup
    if not (entries := [model for model in setup.study.models if model.is_searched]):
        return
    error = setup.study.target_error or _USUAL_ERROR
    yield from ladder.refined(ledger, error, until_s=_LADDER_SHARE * ledger.allowed_s)
    known = Candidates(setup, error, index.analysis(ledger))
    if setup.problem.layout.mesh:
        known = yield from meshes.on_meshes(known, ledger)
    ladder_s = ledger.spent_s
    for entry in entries:
        trials = Trials(entry, known, ledger)
        if entry.name == AUTO:
            rounds = Auto(trials, ledger.spent_s - ladder_s).rounds()
        else:
            rounds = rung.chosen(trials)
        yield from trials.recorded(rounds)
