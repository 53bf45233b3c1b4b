"""The paper's Table 7: N* on Gray-Scott as the rollout grows longer."""

from typing import Any

from jaxbreak.core.layout import Scale
from jaxbreak.experiments.paper.command import main
from jaxbreak.experiments.paper.sizes import PAPER
from jaxbreak.study.spec import Study


def study(scale: Scale) -> Study:
    """How N* changes with the length of a Gray-Scott rollout.

    Each horizon has its own data, ladders and models.
    """
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {"budgets": [0.3], "data_shares": [0.2], "test_trajectories": 4},
        "small": {"budgets": [2, 4], "larger_budgets": [16], "data_shares": [0.1, 0.4]},
        "paper": PAPER,
    }
    shortest, interval = {"smoke": (1, 1), "small": (4, 10), "paper": (25, 10)}[scale]
    # Four ladders take four searches, so the small scale shrinks the domain, at the
    # same spacing and initial RMS.
    smaller = {
        "extent": 0.3125,
        "grid": 40,
        "stored_grid": 20,
        "initial": {"modes": 2, "amplitude": 0.2125},
    }
    options = {
        "smoke": smaller | {"grid": 10, "stored_grid": 8},
        "small": smaller,
        "paper": {},
    }[scale]
    return Study(
        title="Gray-Scott over longer rollouts",
        axis="rollout length",
        scale=scale,
        problems=[
            {
                "name": "gray_scott",
                "variant": f"rollout_{n}",
                "options": options | {"frames": n, "horizon": n * interval},
            }
            for n in (shortest, 2 * shortest, 4 * shortest, 8 * shortest)
        ],
        models="ffno",
        **sizes[scale],
    )


if __name__ == "__main__":
    main("gs_rollout", study)
