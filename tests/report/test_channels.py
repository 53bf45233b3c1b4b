import numpy as np

from jaxbreak import write_report
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.layout import Layout
from jaxbreak.report import channels
from tests.helpers import FRAMES, comparison, run, write_folder


def study(by_channel):
    trained = run(0.0002)
    test = trained.test.model_copy(update={"by_channel": np.array([by_channel])})
    return comparison(
        [trained.model_copy(update={"test": test})],
        {"coarse": (0.1, 2.0)},
        layout=Layout(FRAMES, ("p", "v", "w"), (4,)),
    )


def test_a_channel_that_nrmse_hides_is_named_and_tabulated(tmp_path):
    write_folder(tmp_path, study([0.0002, 0.43, np.nan]))
    report = write_report(tmp_path)
    assert "hides an error of 0.43 in v." in " ".join(str(report).split())
    page = report.page.read_text()
    assert "average nRMSE of each channel" in page
    assert "undefined" in page


def test_channels_of_like_error_need_no_warning():
    assert channels.warnings(Analysis(study([0.0002, 0.0004, 0.0001]))) == []
