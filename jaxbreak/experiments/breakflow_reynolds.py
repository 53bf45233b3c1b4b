"""The paper's Table 8: N* on BreakFlow in three bins of the Reynolds number."""

from jaxbreak.core.layout import Scale
from jaxbreak.experiments.paper.command import main
from jaxbreak.experiments.paper.sizes import BREAKFLOW
from jaxbreak.study.spec import Study


def study(scale: Scale) -> Study:
    """How N* against PyFR changes with the Reynolds number of BreakFlow."""
    bins = ["90-160"] if scale == "smoke" else ["10-40", "40-90", "90-160"]
    # FFNO is the paper's. On a short budget it sees too few flows to learn, so a U-Net
    # takes more of them from a coarser mesh, with their mirror images.
    unet = {
        "name": "unet",
        "mode": "direct",
        "grid": 32,
        "stride": 4,
        "train_on": "h2_dt0.25_p2",
        "recipe": {"augment": True},
    }
    return Study(
        title="BreakFlow by Reynolds number",
        axis="Reynolds number",
        scale=scale,
        problems=[
            {
                "name": "breakflow",
                "variant": f"re_{name.replace('-', '_')}",
                "options": {"reynolds": name},
            }
            for name in bins
        ],
        models=["ffno", unet] if scale == "small" else "ffno",
        **BREAKFLOW[scale],
    )


if __name__ == "__main__":
    notice = (
        "This takes about 25 minutes on two cores. If it is interrupted, the same "
        "command continues it."
    )
    main("breakflow_reynolds", study, {"small": notice})
