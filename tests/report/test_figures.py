import io
import itertools
import math

import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxbreak.analysis.performance import Performance, choose, compare, front
from jaxbreak.analysis.results import Analysis
from jaxbreak.core import metrics
from jaxbreak.core.layout import FIELDS, Layout
from jaxbreak.core.measurement import CurvePoint, Errors
from jaxbreak.core.task import MEAN, PERSISTENCE, ZERO, TrajectoryTask
from jaxbreak.report import figures
from jaxbreak.report.figures import (
    costs,
    fields,
    font,
    ladders,
    landscape,
    speed_up,
    style,
    training,
    trends,
)
from jaxbreak.report.figures import errors as error_figures
from jaxbreak.report.figures.axis import LogAxis
from jaxbreak.report.laws import landscapes
from jaxbreak.surrogates import registry
from tests.helpers import comparison, run, write_folder
from tests.report.studies import PAPER, TUNED, crowded, hidden_winner

pytestmark = pytest.mark.filterwarnings("error")


def test_the_map_is_painted_as_the_advice_chooses():
    analysis = Analysis(crowded(budgets=(1000, 4000)))
    methods = analysis.methods("avg")
    (ax,) = costs.cheapest([analysis], style.looks(analysis.models, {})).axes
    painted = dict(zip(costs.regions(front(methods)), ax.patches, strict=True))
    inside = (
        np.geomspace(1.01 * low, high / 1.01, 25)
        for low, high in (ax.get_xlim(), ax.get_ylim())
    )
    winners = set()
    for point in itertools.product(*inside):
        winners.add(best := choose(methods, *point).best)
        assert [
            method
            for method, patch in painted.items()
            if patch.get_path().contains_point(point)
        ] == [best]
    assert {method.budget_s for method in winners} == {None, 1000, 4000}


def test_a_surrogate_that_is_only_on_the_front_is_drawn():
    analyses = [Analysis(comparison(hidden_winner(), PAPER, TUNED))]
    looks = style.looks(["net"], {})
    _, hollow, filled = ladders.work_precision(analyses, looks).axes[0].collections
    np.testing.assert_allclose(hollow.get_offsets(), [[0.07, 0.1]])
    np.testing.assert_allclose(filled.get_offsets(), [[0.06, 1.0]])
    _, tuned = costs.crossing(analyses, looks).axes
    np.testing.assert_allclose(tuned.lines[-1].get_xydata(), [[250, 125]])


@pytest.mark.parametrize("given_frames", [1, 2])
def test_the_dotted_line_is_the_best_free_baseline(given_frames):
    baselines = {PERSISTENCE: 1.4, ZERO: 1.0, MEAN: 0.7}
    measured = comparison(
        [run(0.1)], PAPER, TUNED, baselines=baselines, given_frames=given_frames
    )
    for draw, side in ((ladders.work_precision, 0), (error_figures.rollout, 1)):
        (ax,) = draw([Analysis(measured)], style.looks(["net"], {})).axes
        (dotted,) = [line for line in ax.lines if line.get_linestyle() == ":"]
        assert dotted.get_data()[side][-1] == pytest.approx(0.7)


def test_images_of_models_share_the_true_fields_scale():
    measured = crowded(models=["a"], budgets=[1000], side=6)
    figure = fields.figure([Analysis(measured)], style.looks(["a"], {}))
    scales = {ax.get_title(): ax.images[0].get_clim() for ax in figure.axes}
    last = measured.snapshot[-1]
    assert scales["a"] == scales["true, last frame"] == (last.min(), last.max())


@pytest.mark.parametrize("grid", [(4,), (4, 4), (4, 4, 4)])
def test_every_channel_is_drawn_unless_a_record_has_only_the_first(grid):
    layout = Layout(4, ("u", "v"), grid)
    values = np.stack([np.ones((1, 5, *grid)), np.full((1, 5, *grid), 7)], axis=2)
    both = TrajectoryTask(layout, 1).snapshot({FIELDS: values}, None, slice(0, 1))
    for predicted, names in (both, ["u", "v"]), (both[0], ["u"]):
        runs = [run(0.1, snapshot=predicted)]
        analysis = Analysis(comparison(runs, PAPER, snapshot=both, layout=layout))
        parts = fields.figure([analysis], style.looks(["net"], {})).subfigs
        assert [part.get_suptitle()[5] for part in parts] == names
        ax = parts[-1].axes[0]
        drawn = ax.images[0].get_array() if ax.images else ax.lines[0].get_ydata()
        assert drawn.max() == {"u": 1, "v": 7}[names[-1]]


def test_vorticity_is_drawn_only_where_it_was_stored():
    flow = np.ones((3, 4, 4))
    flow[:, 0, 0] = np.nan
    figure = fields.vorticity([comparison([], PAPER, vorticity=flow)])
    assert [ax.get_title() for ax in figure.axes[:3]] == [
        f"frame {i}" for i in (0, 2, 4)
    ]
    assert fields.vorticity([comparison([], PAPER)]) is None


def test_the_green_area_is_where_a_surrogate_pays_off():
    analysis = Analysis(comparison([run(0.1)], PAPER, TUNED))
    (ax,) = ladders.work_precision([analysis], style.looks(["net"], {})).axes
    (area,) = ax.collections[0].get_paths()
    rungs = analysis.ladders["tuned"].performances("avg")
    for point in itertools.product(
        [0.009, 0.03, 0.2, 0.7, 0.95], [0.09, 0.3, 3, 8, 11]
    ):
        pays = compare(Performance("net", *point, 1), rungs).n_star < math.inf
        assert area.contains_point(point) == pays, point


def test_the_speed_up_is_drawn_where_n_star_is_infinite():
    runs = [run(math.inf, budget_s=1), run(0.95, 0.01, budget_s=10), run(0.1, 1.0)]
    analyses = [Analysis(comparison(runs, PAPER, TUNED))]
    trend = trends.budget(analyses, style.looks(["net"], {}), ["avg"])
    errors, paper, tuned = trend.of_speed_up().axes
    heights = {t.get_text(): t.get_position()[1] for t in errors.get_yticklabels()}
    assert errors.lines[0].get_ydata() == pytest.approx(
        [heights["diverged"], 0.95, 0.1]
    )
    np.testing.assert_allclose(paper.lines[0].get_ydata(), [np.nan, np.nan, 6])
    np.testing.assert_allclose(tuned.lines[0].get_ydata(), [np.nan, np.nan, 0.5])

    (finite,) = trend.of_n_star().axes
    assert finite.get_title() == "pde: N*, paper ladder"
    np.testing.assert_allclose(finite.lines[0].get_ydata(), [np.nan, np.nan, 20])
    (summary,) = speed_up.figure(analyses).axes
    assert [text.get_text() for text in summary.texts] == ["6×", "0.5×"]


@pytest.mark.parametrize(
    ("error", "of_speed"), [(0.1, {"speed_up"}), (0.95, set()), (math.inf, set())]
)
def test_figures_that_have_nothing_to_show_are_left_out(tmp_path, error, of_speed):
    """One budget, one test trajectory, no curve, and nothing that pays off."""
    measured = comparison([run(error, 0.01 if error > 0.9 else 20)], PAPER, TUNED)
    manifest = write_folder(tmp_path, measured).manifest()
    drawn = dict(figures.draw(manifest, [Analysis(measured)], []))
    assert set(drawn) == {"work_precision", "rollout", "savings", "fields"} | of_speed


def test_many_models_have_figures_of_their_own_for_the_worst_case(tmp_path):
    measured = crowded(models="abc", budgets=(1000, 4000))
    manifest = write_folder(tmp_path, measured).manifest()
    drawn = dict(figures.draw(manifest, [Analysis(measured)], []))
    assert {"budget_worst", "robustness"} < set(drawn)


def test_the_training_curve_is_that_of_the_configuration_in_the_verdict():
    def curve(*losses):
        return [
            CurvePoint(train_s=1 + i, steps=i, loss=x) for i, x in enumerate(losses)
        ]

    runs = [
        run(0.06, 1.0, configuration="wide", curve=curve(9, 8)),
        run(0.07, 0.1, configuration="narrow", curve=curve(0.5, math.nan, 0.2)),
    ]
    analyses = [Analysis(comparison(runs, PAPER, TUNED))]
    (ax,) = training.figure(analyses, style.looks(["net"], {})).axes
    heights = {t.get_text(): t.get_position()[1] for t in ax.get_yticklabels()}
    expected = [[1, 0.5], [2, heights["diverged"]], [3, 0.2]]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)


@pytest.mark.parametrize(
    "values", [[0], [math.inf], [0.3], [0, 1e-30, 2, 1e30, math.inf]]
)
def test_every_value_has_a_place_on_its_axis(values):
    scale, ax = LogAxis.of_errors(values), Figure().add_subplot()
    scale.dress(ax, "y", "")
    low, high = ax.get_ylim()
    assert all(low < place < high for place in scale(values))
    assert 2 <= len(ax.get_yticks()) <= 9 or values in ([0], [math.inf])


def test_an_axis_with_no_finite_value_shows_no_number():
    LogAxis([math.inf]).dress(ax := Figure().add_subplot(), "y", "")
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["never"]


@pytest.mark.parametrize("given", [1, 3])
def test_the_rollout_curve_is_the_error_at_each_horizon(given):
    error, norm = np.random.default_rng(0).uniform(size=(2, 4, 6))
    shorter = [
        Errors(squared_error=error[:, :end], squared_norm=norm[:, :end])
        for end in range(given + 1, 7)
    ]
    expected = [metrics.per_trajectory(errors, given).mean() for errors in shorter]
    assert error_figures.by_horizon(shorter[-1], given) == pytest.approx(expected)


def test_the_landscape_shows_every_run_of_the_sweep():
    sweep = [
        (budget, share, round(budget * share / 10))
        for budget in (1000, 2000, 4000)
        for share in (0.02, 0.1, 0.5)
    ]
    runs = [
        run(
            0.5 / n**0.5 + 2 / (b - 10 * n) ** 0.6,
            budget_s=b,
            data_share=share,
            n_train=n,
            train_s=b - 10 * n,
        )
        for b, share, n in sweep
    ]
    laws, _ = landscapes([comparison(runs, PAPER)])
    (ax,) = landscape.figure(laws).axes
    assert sorted(map(tuple, ax.collections[-1].get_offsets())) == sorted(
        (b, n) for b, _, n in sweep
    )


def test_ratios_of_zeros_and_infinities():
    pairs = [(6, 2), (0, 0), (1, 0), (1, math.inf), (math.inf, 1)]
    assert [error_figures.ratio(*pair) for pair in pairs] == [
        3,
        1,
        math.inf,
        0,
        math.inf,
    ]
    assert math.isnan(error_figures.ratio(math.inf, math.inf))


def test_built_in_models_keep_their_looks():
    assert set(style.BUILT_IN) == set(registry.MODELS)
    usual = style.looks(style.BUILT_IN, {})
    assert (
        len({look.colour for look in usual.values()})
        == len({look.marker for look in usual.values()})
        == len(registry.MODELS)
    )
    mixed = style.looks(
        ["mine", "wide", "walrus", "ffno", "renamed"],
        {"wide": "ffno", "renamed": "dpot"},
    )
    assert [mixed[name] for name in ("ffno", "walrus", "renamed")] == [
        usual[n] for n in ("ffno", "walrus", "dpot")
    ]
    assert len({look.colour for look in mixed.values()}) == 5
    assert len(set(style.looks([f"net{i}" for i in range(30)], {}).values())) == 30


@pytest.mark.parametrize(
    "name", ["<script>", "=1+1", "$x_1", "a_b & c", "$x_1$", "_hidden"]
)
def test_a_name_is_drawn_as_it_is_written(name):
    figure, (ax,) = style.panels([name], style.model_key(style.looks([name], {})))
    for text in (ax.title, *figure.legends[0].texts):
        drawn, is_math = text._preprocess_math(text.get_text())
        assert (drawn.lstrip("\N{ZERO WIDTH SPACE}"), is_math) == (name, False)
    assert len(figure.legends[0].texts) == 1


@pytest.mark.parametrize("text", ["Two diffusions, 2×10⁻⁴ AVA", "Ψ", "Жидкость"])
def test_the_abridged_font_draws_as_the_whole_one(text):
    def saved(kind, **options):
        figure, file = Figure(figsize=(3, 0.5)), io.BytesIO()
        figure.text(0.1, 0.3, text)
        figure.savefig(file, format=kind, **options)
        return file.getvalue()

    whole, pdfs = saved("rgba"), []
    for _ in range(2):  # the first file of the font is gone by the second time
        with font.abridged():
            assert saved("rgba") == whole
            pdfs.append(saved("pdf", metadata={"CreationDate": None}))
    assert pdfs[0] == pdfs[1]
