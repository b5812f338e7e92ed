import io
from functools import cache
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from factories import build_fit_state, simulate_known_study
from fixtures import OUTCOME, get_fit_with_markup_names, get_full_fit, get_simple_fit
from matplotlib.figure import Figure

import fiddle_ate as fa
from fiddle_ate.reporting.provenance import Provenance


def create_axes():
    return Figure().add_subplot()


def build_fit(**arguments):
    return fa.Fit(build_fit_state(**arguments), Provenance.from_call(None, {}))


@cache
def get_heterogeneity():
    return get_simple_fit().heterogeneity()


@pytest.mark.parametrize("name", fa.plots.__all__)
def test_plot_uses_given_axes_and_keeps_rc_params(name):
    fit = get_simple_fit()
    ax = create_axes()
    settings = dict(matplotlib.rcParams.copy())
    source = {
        "curve": lambda: fit.effect_curve("age"),
        "quantiles": get_heterogeneity,
        "ranking": get_heterogeneity,
    }
    assert getattr(fa.plots, name)(source.get(name, lambda: fit)(), ax=ax) is ax
    assert ax.has_data() and ax.get_xlabel()
    assert dict.__eq__(dict(matplotlib.rcParams.copy()), settings)


def test_forest_draws_labeled_estimates_and_intervals():
    effects = get_full_fit().effects(scale="ratio", outcomes="status", by="sex")
    ax = fa.plots.forest(effects, create_axes())
    (markers,) = (line for line in ax.lines if line.get_marker() == "s")
    np.testing.assert_allclose(markers.get_xdata(), effects["estimate"])
    endpoints = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(endpoints, np.c_[effects["conf_low"], effects["conf_high"]])
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        f"{effect.group}: {effect.arm}" for effect in effects
    ]
    assert ax.get_xlabel() == "Risk ratio (95% CI)\nagainst placebo"
    assert ax.get_xscale() == "log" and ax.get_xlim()[0] < 1 < ax.get_xlim()[1]


def test_forest_extends_one_sided_interval_to_axis_limit():
    ax = fa.plots.forest(get_simple_fit().effects(alternative="greater"), create_axes())
    assert ax.collections[0].get_segments()[0][1, 0] == pytest.approx(ax.get_xlim()[1])


def test_balance_labels_only_largest_differences():
    study = simulate_known_study(n=300)
    noise = np.random.default_rng(1).standard_normal((300, 3000))
    fit = build_fit(**study | {"x": np.c_[noise, study["x"]]})
    names = [label.get_text() for label in fa.plots.balance(fit, create_axes()).get_yticklabels()]
    assert len(names) == 20 and names[0] == "x3000"  # the one confounder
    assert fa.plots.balance_profile(fit, create_axes()).get_xlim() == (1, 3001)


def render_svg_texts(ax):
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    assert "\x1b" not in svg.getvalue()
    return [element.text for element in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")]


def test_forest_escapes_outcome_name():
    assert any(
        OUTCOME[:17] in text
        for text in render_svg_texts(fa.plots.forest(get_fit_with_markup_names(), create_axes()))
    )


def test_balance_escapes_covariate_names():
    table = {"covariate": ["$x_1^2$", "\x1b[31m</svg>"], "before": [0.3, 0.2], "after": [0.1, 0.0]}
    assert {"$x_1^2$", r"\x1b[31m</svg>"} <= set(render_svg_texts(fa.plots.balance(table, create_axes())))


def test_plot_rejects_unavailable_records():
    with pytest.raises(fa.InputError, match="'later', 'status'"):
        fa.plots.forest(get_full_fit(), create_axes(), outcome="score")
    with pytest.raises(fa.InputError, match="no common factors"):
        fa.plots.factors(build_fit(**simulate_known_study()), create_axes())
