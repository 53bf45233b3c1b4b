"""Is a neural PDE surrogate worth training? jaxbreak measures its breakeven complexity (arXiv:2605.15399).

The names below and those in `jaxbreak.models` are the whole public API. Importing them changes no JAX setting.
"""

from typing import TYPE_CHECKING

from jaxbreak import models
from jaxbreak.lazy import exports

if TYPE_CHECKING:
    from jaxbreak.analysis.breakeven import breakeven
    from jaxbreak.analysis.calculator import compute
    from jaxbreak.devices import use_all_cores
    from jaxbreak.errors import InputError
    from jaxbreak.metric import nrmse
    from jaxbreak.report.advice import advise
    from jaxbreak.report.report import write_report
    from jaxbreak.report.status import status
    from jaxbreak.solvers.command import CommandProblem
    from jaxbreak.solvers.function import FunctionProblem
    from jaxbreak.study.api import dry_run, generate, measure_ladder, run_study
    from jaxbreak.study.spec import Study
    from jaxbreak.study.trained import load_model, train
    from jaxbreak.throughput import measure_cost

__all__ = [
    "CommandProblem",
    "FunctionProblem",
    "InputError",
    "Study",
    "advise",
    "breakeven",
    "compute",
    "dry_run",
    "generate",
    "load_model",
    "measure_cost",
    "measure_ladder",
    "models",
    "nrmse",
    "run_study",
    "status",
    "train",
    "use_all_cores",
    "write_report",
]
__getattr__ = exports(
    __name__,
    {
        "CommandProblem": ".solvers.command",
        "FunctionProblem": ".solvers.function",
        "InputError": ".errors",
        "Study": ".study.spec",
        "advise": ".report.advice",
        "breakeven": ".analysis.breakeven",
        "compute": ".analysis.calculator",
        "dry_run": ".study.api",
        "generate": ".study.api",
        "load_model": ".study.trained",
        "measure_cost": ".throughput",
        "measure_ladder": ".study.api",
        "nrmse": ".metric",
        "run_study": ".study.api",
        "status": ".report.status",
        "train": ".study.trained",
        "use_all_cores": ".devices",
        "write_report": ".report.report",
    },
)


def __dir__() -> list[str]:
    return __all__
