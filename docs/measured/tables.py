"""Print the tables of the findings from the runs that are kept beside this file.

Run it as `python3 go.py docs.measured.tables [MACHINE]`, where MACHINE is a folder of
bundles under `machines/`. Another machine gets the tables of the runs that it has.
"""

import math
import sys
from collections.abc import Iterator, Sequence

import pandas as pd

from docs.measured.machine import FINDINGS, MACHINES, Machine
from jaxbreak.analysis.breakeven import match
from jaxbreak.analysis.results import Result
from jaxbreak.report import cells, numbers
from jaxbreak.report.verdicts import winner

LADDERS = ["Paper ladder", "Tuned ladder"]


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def largest(rows: Sequence[Result], case: str = "avg") -> list[tuple[Result, Result]]:
    """A run's results at its largest budget, in pairs of paper and tuned ladder."""
    budget_s = max(row.budget_s for row in rows)
    shown = [row for row in rows if row.budget_s == budget_s and row.case == case]
    paper = [row for row in shown if row.ladder == "paper"]
    tuned = [row for row in shown if row.ladder == "tuned"]
    return list(zip(paper, tuned, strict=True))


def label(result: Result) -> str:
    return f"`{result.problem if result.variant == 'main' else result.variant}`"


def outcome(result: Result) -> str:
    """N*, or else how much slower the model is, with its flags.

    The flag `from_scratch` is left out, since the page states it for whole models.
    """
    if "trivial" in result.flags:
        return "`trivial`"
    flags = [f"`{flag}`" for flag in result.flags if flag != "from_scratch"]
    text = cells.n_star(result)
    if text.startswith("never ("):
        text = text.removeprefix("never (").removesuffix(")")
    return ", ".join([text, *flags])


def by_model(pairs: Sequence[tuple[Result, Result]]) -> str:
    rows = [
        [
            label(paper),
            f"`{paper.model}`",
            numbers.error(paper.nrmse),
            outcome(paper),
            outcome(tuned),
        ]
        for paper, tuned in pairs
    ]
    return markdown(["Problem", "Model", "nRMSE", *LADDERS], rows)


def ranking(results: Sequence[Result]) -> str:
    pairs = largest(results)
    return by_model(sorted(pairs, key=lambda pair: (pair[0].problem, pair[0].nrmse)))


def robustness(results: Sequence[Result]) -> str:
    """Each cell has the average case, and then the worst."""
    rows = [
        [
            label(average[0]),
            f"`{average[0].model}`",
            "; ".join(numbers.error(case[0].nrmse) for case in (average, worst)),
            *(
                f"{outcome(a)}; {outcome(w)}"
                for a, w in zip(average, worst, strict=True)
            ),
        ]
        for average, worst in zip(
            largest(results), largest(results, "worst"), strict=True
        )
    ]
    return markdown(["Problem", "Model", "nRMSE", *LADDERS], rows)


def gaps(problem: str, rungs: pd.DataFrame) -> Iterator[list[str]]:
    """The cheapest rung of each ladder that reaches an average error."""
    for error in (0.1, 0.03, 0.01):
        paper = cheapest(rungs[rungs.ladder == "paper"], error)
        tuned = cheapest(rungs[rungs.ladder == "tuned"], error)
        costs = [numbers.duration(rung.cost_s) for rung in (paper, tuned)]
        gap = numbers.ratio(paper.cost_s / tuned.cost_s)
        yield [f"`{problem}`", f"{error}", *costs, gap]


def cheapest(rungs: pd.DataFrame, error: float) -> pd.Series:
    index = match(error, rungs.nrmse_avg.to_numpy(), rungs.cost_s.to_numpy())
    return rungs.iloc[int(index)]


def ladders(machine: Machine) -> list[str]:
    rows = [
        row
        for problem in ("navier_stokes", "ks_2d", "gray_scott")
        if machine.has(run := f"ladder-{problem}")
        for row in gaps(problem, machine.ladder(run))
    ]
    return [markdown(["Problem", "Error", *LADDERS, "Gap"], rows)] if rows else []


def inversions(frame: pd.DataFrame) -> str:
    """Each model's most accurate inversion, against the tuned ladder."""
    tuned = frame[frame.ladder == "tuned"]
    best = tuned.loc[tuned.groupby(["problem", "model"]).nrmse.idxmin()]

    def count(n_star: float) -> str:
        return numbers.solves(n_star) if math.isfinite(n_star) else "never"

    rows = [
        [
            f"`{row['problem']}`",
            f"`{row['model']}`",
            *map(numbers.error, [row["nrmse"], row["gradient_error"]]),
            numbers.ratio(row["forward_speed_up"]),
            numbers.ratio(row["speed_up"]),
            count(row["n_star_predicted"]),
            "{} ({} to {})".format(
                *(count(row[name]) for name in ("n_star", "n_star_low", "n_star_high"))
            ).removesuffix(" (never to never)"),
        ]
        for _, row in best.iterrows()
    ]
    header = ["Problem", "Model", "Error of the input", "Error of the gradient"]
    header += ["Speed-up of a solve", "Of an inversion", "N* predicted", "N* measured"]
    return markdown(header, rows)


def difficulty(results: Sequence[Result]) -> str:
    return by_model(largest(results))


def solver_costs(machine: Machine) -> list[str]:
    """Each problem's winner, in order of the cost of the solver that it replaces."""
    runs = "ks_dimension", "find-darcy", "find-elasticity", "breakflow_reynolds"
    analyses = [
        one for run in filter(machine.has, runs) for one in machine.analyses(run)
    ]
    winners = sorted(filter(None, map(winner, analyses)), key=lambda r: r.rung_s or 0)
    rows = [
        [
            f"`{row.problem}`" + (row.variant != "main") * f", `{row.variant}`",
            numbers.duration(row.rung_s or 0),
            f"`{row.model}`",
            numbers.error(row.nrmse),
            numbers.duration(row.spent_s),
            cells.speed_up(row, interval=False),
            outcome(row),
        ]
        for row in winners
    ]
    header = [
        "Problem",
        "Matched solve",
        "Model",
        "nRMSE",
        "Up front",
        "Speed-up",
        "N*",
    ]
    return [markdown(header, rows)] if rows else []


def tables(machine: Machine = FINDINGS) -> list[str]:
    forward = {"model_comparison": ranking, "robustness": robustness}
    harder = "ks_dimension", "gs_rollout", "breakflow_reynolds"
    forward |= dict.fromkeys(harder, difficulty)
    made = solver_costs(machine)
    made += [f(machine.results(run)) for run, f in forward.items() if machine.has(run)]
    made += ladders(machine)
    if machine.has("inverse_problem"):
        made.append(inversions(machine.inversions("inverse_problem")))
    return made


if __name__ == "__main__":
    machine = Machine(MACHINES / sys.argv[1]) if sys.argv[1:] else FINDINGS
    if not (made := tables(machine)):
        sys.exit(f"{machine.folder} has no bundle that is named after an experiment")
    print(*made, sep="\n\n")
