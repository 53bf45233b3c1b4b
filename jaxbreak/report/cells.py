"""N* and the speed-up as they stand in a table, with their intervals and marks."""

import math
from collections.abc import Collection

from jaxbreak.analysis.flags import FLAGS
from jaxbreak.analysis.results import Result
from jaxbreak.report import numbers
from jaxbreak.report.numbers import ratio, solves

#: The flags that `marked` shows.
MARKED = frozenset({"trivial", "coarsest_rung", "below_reference_error"})


def n_star(result: Result) -> str:
    """N* with its interval, or "never" with how much slower the surrogate is."""
    if math.isfinite(result.n_star):
        return numbers.bracketed(*n_star_and_interval(result))
    details = [f"{slowdown(result)} slower"] if result.rung_s else []
    if math.isfinite(result.n_star_low):
        details.append(f"perhaps from {solves(result.n_star_low)}")
    return f"never ({'; '.join(details)})" if details else "never"


def n_star_and_interval(result: Result) -> tuple[str, str]:
    ends = result.n_star_low, result.n_star_high
    return numbers.with_interval(solves, result.n_star, *ends)


def speed_up(result: Result, interval: bool = True) -> str:
    """The matched solver's cost over that of inference, with its interval."""
    value, ends = speed_up_and_interval(result)
    if interval or result.speed_up is None:
        return numbers.bracketed(value, ends)
    return ratio(result.speed_up)


def speed_up_and_interval(result: Result) -> tuple[str, str]:
    if result.speed_up is None:
        return "–", ""
    if result.speed_up_low is None or not result.speed_up_high:
        return ratio(result.speed_up), ""
    values = result.speed_up, result.speed_up_low, result.speed_up_high
    return numbers.with_interval(ratio, *values, numbers.ratio_figures(*values))


def error(result: Result) -> str:
    """The error with its spread over seeds, and its interval on a second line."""
    value, ends = numbers.error(result.nrmse, 2), ""
    if result.nrmse_low is not None and result.nrmse_high is not None:
        interval = result.nrmse_low, result.nrmse_high
        value, ends = numbers.with_interval(numbers.error, result.nrmse, *interval)
    if result.nrmse_sd is not None:
        value += f" ± {numbers.error(result.nrmse_sd, 2)}"
    return numbers.bracketed(value, ends, "\n")


def slowdown(result: Result) -> str:
    """The cost of inference over that of the matched rung."""
    assert result.rung_s
    value = result.inference_s / result.rung_s
    return ratio(value, 3 if round(value, 2) == 1 else None)


def flagged(flags: Collection[str]) -> str:
    """Those of a row's flags that a caption warns of and that no cell shows."""
    named = [flag for flag in flags if FLAGS[flag].caution and flag not in MARKED]
    return f"flagged {numbers.listed(named)}" if named else ""


def marked(text: str, flags: Collection[str], field: str) -> str:
    """Mark a cell whose flags make it meaningless, a bound, or doubtful.

    This is for tables that do not list the flags by name.

    Args:
        field: What the cell shows: `nrmse`, `n_star` or `speed_up`.
    """
    if "trivial" in flags:
        return f"{text} (trivial)" if field == "nrmse" else "trivial"
    if "coarsest_rung" in flags and not text.startswith("never"):
        text = {"n_star": "≥", "speed_up": "≤"}.get(field, "") + text
    return text + "‡" * ("below_reference_error" in flags)
