"""Is a neural PDE surrogate worth training? jaxbreak measures its breakeven complexity (arXiv:2605.15399).

The names below and those in `jaxbreak.models` are the whole public API. Importing them changes no JAX setting.
"""

from typing import TYPE_CHECKING

from jaxbreak import models
from jaxbreak.lazy import exports

if TYPE_CHECKING:
    from jaxbreak.analysis.breakeven import breakeven
    from jaxbreak.devices import use_all_cores
    from jaxbreak.errors import InputError
    from jaxbreak.metric import nrmse
    from jaxbreak.study.api import run_study
    from jaxbreak.study.spec import Study
    from jaxbreak.throughput import measure_cost

__all__ = ["InputError", "Study", "breakeven", "measure_cost", "models", "nrmse", "run_study", "use_all_cores"]
__getattr__ = exports(
    __name__,
    {
        "InputError": ".errors",
        "Study": ".study.spec",
        "breakeven": ".analysis.breakeven",
        "measure_cost": ".throughput",
        "nrmse": ".metric",
        "run_study": ".study.api",
        "use_all_cores": ".devices",
    },
)
