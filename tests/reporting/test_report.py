import html
import re
from dataclasses import replace
from functools import cache

import pytest
from browser import CHROMIUM, DESKTOP_WIDTH, PHONE_WIDTH, collect_page_errors, launch_chromium
from fixtures import (
    CONTROL,
    OUTCOME,
    SIMPLE_FIT_ARGUMENTS,
    TREATMENT,
    get_fit_with_markup_names,
    get_fit_without_overlap,
    get_full_fit,
    get_simple_fit,
    simulate_clinic,
    simulate_positivity_violation,
    simulate_single_arm_violation,
)
from sklearn.linear_model import LinearRegression, LogisticRegression

import fiddle_ate as fa
from fiddle_ate.messages.core import Message
from fiddle_ate.reporting.html.methods import build_methods_paragraph
from fiddle_ate.reporting.html.templates import render_template

SECTIONS = [
    "answer",
    "findings",
    "effects",
    "flow",
    "baseline",
    "overlap",
    "balance",
    "selected",
    "model_fit",
    "sensitivity",
    "heterogeneity",
    "methods",
    "reproduce",
]


@cache
def render_page(get_fit, **options):
    return get_fit().report(**options)


def extract_sections(text):
    """Return the visible text of each section, by its id."""
    matches = re.findall(r'<section id="(\w+)"[^>]*>(.*?)</section>', text, re.S)
    return {name: " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split()) for name, body in matches}


def test_report_has_sections_in_order():
    fit = get_simple_fit()
    parts = extract_sections(render_page(get_simple_fit))
    assert list(parts) == SECTIONS
    printed_numbers = re.search(r"estimated \+(\S+) \(95% CI (\S+) to (\S+)\)", parts["answer"]).groups()
    (effect,) = fit.effects()
    assert list(map(float, printed_numbers)) == pytest.approx(
        [effect.estimate, effect.conf_low, effect.conf_high], abs=0.01
    )
    assert "measured before treatment" in parts["answer"]
    assert fit.outline.fingerprint in parts["reproduce"] and fa.__version__ in parts["reproduce"]
    assert "Not reported" not in render_page(get_simple_fit)


def test_report_is_self_contained_without_rows():
    text = render_page(get_full_fit, by="region", joint=True)
    assert not re.findall(r"<script|<iframe|@import|\bsrc=", text)
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href="|url\()([^")]*)', text))
    assert "influential rows</p>" not in text and "patient-" not in text


def test_report_call_reproduces_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = render_page(get_fit_without_overlap, estimand="atc")
    exec(
        html.unescape(re.search("<pre>(.*?)</pre>", text, re.S)[1]), {"data": simulate_positivity_violation()}
    )
    reproduced = extract_sections((tmp_path / "report.html").read_text("utf-8"))
    original = extract_sections(text)
    assert all(reproduced[name] == original[name] for name in SECTIONS[:-1])


def test_report_falls_back_to_supported_estimand():
    parts = extract_sections(render_page(get_fit_without_overlap))
    assert "(ATE) needs, so it is not given" in parts["answer"]
    assert "effect on the controls (ATC)" in parts["effects"] and "(ATE)" not in parts["effects"]
    assert all("(ATC)" in parts[name] for name in ("overlap", "sensitivity", "model_fit"))
    assert "(ATE) is not reported" in parts["methods"]


def test_report_falls_back_to_arms_with_overlap():
    fit = fa.estimate(simulate_single_arm_violation(), "y", "t", "x", control=0, learner="fast-nn", folds=3)
    parts = extract_sections(fit.report())
    assert "1 vs 0" in repr(fit) and "lacks overlap" in " ".join(repr(fit).split())
    assert "They do give the average treatment effect (ATE) for t = 1." in parts["answer"]
    assert "1 vs 0" in parts["sensitivity"] and "2 vs 0" not in parts["sensitivity"] + parts["model_fit"]
    assert "reported only for t = 1" in parts["methods"]


def test_report_omits_row_labels():
    parts = extract_sections(get_simple_fit().report(by=simulate_clinic()["region"].to_numpy()))
    assert "north" in parts["effects"]
    assert "by=labels" in parts["reproduce"] and "north" not in parts["reproduce"]


def test_report_rejects_invalid_option_without_writing(tmp_path):
    for options in ({"by": "sez"}, {"estimand": "attt"}, {"curves": "height"}, {"benchmarks": ["age"]}):
        with pytest.raises(fa.InputError):
            get_simple_fit().report(tmp_path / "report.html", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("get_fit", "options", "expected_phrases", "forbidden_phrases"),
    [
        (
            get_simple_fit,
            {},
            ["(ATE)", "3 folds (seed 0)", "stack of FAST-NN", "difference in means", "95%", "two-sided"],
            ["cluster", "sampling weights", "Missing", "simultaneous", "Trimming", "random splits"],
        ),
        (
            get_full_fit,
            {
                "estimand": "att",
                "scale": "ratio",
                "outcomes": "status",
                "joint": True,
                "level": 0.9,
                "trim": 0.1,
            },
            [
                "(ATT)",
                "risk ratio",
                "90%",
                "simultaneous",
                "whole clusters",
                "sampling weights weight",
                "0.1",
            ],
            ["(ATE)", "95%"],
        ),
        (
            get_fit_without_overlap,
            {"extrapolate": True, "alternative": "less"},
            ["extrapolated", "one-sided"],
            ["not reported"],
        ),
    ],
)
def test_methods_paragraph_follows_options(get_fit, options, expected_phrases, forbidden_phrases):
    text, references = build_methods_paragraph(get_fit().build_report_context(**options))
    assert [phrase for phrase in expected_phrases if phrase not in text] == []
    assert [phrase for phrase in forbidden_phrases if phrase in text] == []
    cited = list(dict.fromkeys(map(int, re.findall(r"\[(\d+)\]", text))))
    assert cited == list(range(1, len(references) + 1))


@pytest.mark.parametrize(
    ("learner", "expected_phrase", "forbidden_phrase"),
    [
        ("published", "without cross-fitting", "calibrated"),
        ((LinearRegression(), LogisticRegression()), "LogisticRegression", "FAST-NN"),
    ],
)
def test_methods_paragraph_names_learner(learner, expected_phrase, forbidden_phrase):
    settings = {name: SIMPLE_FIT_ARGUMENTS[name] for name in ("outcome", "treatment", "covariates")}
    text = extract_sections(fa.estimate(simulate_clinic(300), **settings, learner=learner).report())[
        "methods"
    ]
    text = text.split(" Robins JM")[0]
    assert expected_phrase in text and forbidden_phrase not in text


def test_report_escapes_names_and_title():
    text = render_page(get_fit_with_markup_names, by="sex", title="<b>{{ 6 * 7 }}</b>")
    assert not re.findall("<script|<img|<b>{{|\x1b", text)
    assert text.count("</svg>") == text.count("<svg")
    assert "&lt;b&gt;{{ 6 * 7 }}&lt;/b&gt;" in text
    assert all(name in extract_sections(text)["answer"] for name in (TREATMENT, OUTCOME, CONTROL))


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed; set CHROMIUM to its path")
def test_report_renders_in_browser(tmp_path):
    pytest.importorskip("playwright")
    texts = [
        render_page(get_full_fit, by="region", joint=True),
        render_page(get_fit_with_markup_names, by="sex", title="<b>{{ 6 * 7 }}</b>"),
    ]
    invalid_page = render_page(get_fit_without_overlap).replace(
        "</main>", '<img src="absent.png"><p style="width: 2000px">wide</p></main>'
    )
    with launch_chromium() as browser:

        def list_errors(text, width):
            (tmp_path / "report.html").write_text(text, "utf-8")
            return collect_page_errors(browser, tmp_path / "report.html", width)

        assert [
            error
            for text in texts
            for width in (DESKTOP_WIDTH, PHONE_WIDTH)
            for error in list_errors(text, width)
        ] == []
        assert {"console", "the page overflows horizontally"} <= {
            error.split(":")[0] for error in list_errors(invalid_page, PHONE_WIDTH)
        }


def test_methods_paragraph_uses_stored_model_sentences():
    context = get_simple_fit().build_report_context()
    metadata = replace(context.metadata, model_sentences=("An earlier algorithm ${trim} fitted $$y.",))
    paragraph = build_methods_paragraph(
        replace(context, cache=replace(context.cache, saved_metadata=metadata))
    )
    number = re.search(r"An earlier algorithm \[(\d+)\] fitted \$y\.", paragraph.text)[1]
    assert paragraph.references[int(number) - 1].startswith("Crump")
    assert "cross-fitted" not in paragraph.text


def test_template_escapes_messages_as_text():
    summary = replace(get_simple_fit().summary(), findings=(Message("finding", {}, ("<img>\x1b[2J",)),))
    page = render_template("summary.html", summary=summary, effects_html="", learners_html="")
    assert "&lt;img&gt;\\x1b[2J" in page
