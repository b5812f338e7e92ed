"""A fit on one screen: the effects, the findings, and the rows and columns that were used."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fiddle_ate.designs.registry import DEFAULT_DESIGN
from fiddle_ate.messages.formatting import format_count
from fiddle_ate.reporting.context import ReportContext
from fiddle_ate.reporting.labels import build_effect_sentences, join_words
from fiddle_ate.reporting.metadata import FitMetadata
from fiddle_ate.reporting.tables import diagnostics
from fiddle_ate.reporting.tables.formatted import FormattedTable, wrap_paragraph
from fiddle_ate.reporting.tables.table import Table
from fiddle_ate.reporting.tables.views import render_table_messages
lazy from fiddle_ate.reporting.html.templates import render_template

MAX_EFFECT_SENTENCES = 3
MAX_LEARNER_ROWS = 4
MAX_NOTES = 4
MAX_LISTED_NAMES = 4
LABEL_WIDTH = 9


class SummaryDetail(NamedTuple):
    label: str
    text: str


@dataclass(frozen=True, repr=False, kw_only=True)
class Summary:
    """The value of `Fit.summary`. It prints as text, and a notebook shows it as HTML."""

    sentences: tuple[str, ...]
    effects: FormattedTable | None
    findings: tuple[str, ...]
    details: tuple[SummaryDetail, ...]
    learners: FormattedTable | None

    @classmethod
    def from_context(cls, context: ReportContext) -> Summary:
        metadata = context.metadata
        error = context.positivity_error
        sentences = [] if error is None else [context.render_text(error.message)]
        # A positivity violation in one arm does not hide the effects of the others.
        effects = context.fallbacks[0].effects if "arms" in context.overrides else context.effects
        effects_table = None
        findings: tuple[str, ...] = ()
        if isinstance(effects, Table):
            sentences += build_effect_sentences(effects, metadata.treatment)[:MAX_EFFECT_SENTENCES]
            sentences += _describe_main_assumption(context)
            effects_table = render_table_messages(effects, context.format_option).format_rows()
            if isinstance(finding_records := context.findings, Table):
                findings = tuple(context.render_text(finding.message) for finding in finding_records)
        learners = Table(metadata.scores, diagnostics.format_learners_table)
        return cls(
            sentences=tuple(sentences),
            effects=effects_table,
            findings=findings,
            details=tuple(_list_details(context)),
            learners=learners.format_rows(MAX_LEARNER_ROWS) if metadata.scores else None,
        )

    def __repr__(self) -> str:
        blocks = [wrap_paragraph(" ".join(self.sentences))]
        if self.effects:
            blocks.append(self.effects.to_text())
        if self.findings:
            blocks.append(
                "\n".join(["Needs attention", *(wrap_paragraph(text, "! ") for text in self.findings)])
            )
        blocks.append(
            "\n".join(wrap_paragraph(text, label.ljust(LABEL_WIDTH)) for label, text in self.details)
        )
        if self.learners:
            blocks.append(self.learners.to_text())
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        return render_template(
            "summary.html",
            summary=self,
            effects_html=self.effects.to_html() if self.effects else "",
            learners_html=self.learners.to_html() if self.learners else "",
        )


def describe_sampling(metadata: FitMetadata) -> Iterator[str]:
    """Yield a phrase each for missing outcomes, clusters and weights, if the study has them."""
    missing_counts = zip(metadata.outcomes, metadata.missing_outcomes, strict=True)
    if phrases := [
        f"{outcome.name} in {format_count(count, 'row')}" for outcome, count in missing_counts if count
    ]:
        yield f"Missing, and corrected for: {join_words(phrases, max_items=MAX_LISTED_NAMES)}"
    if metadata.clusters:
        yield f"Clustered by {metadata.cluster} ({metadata.clusters:,} clusters)"
    if metadata.weights:
        yield f"Weighted by {metadata.weights}"


def _describe_main_assumption(context: ReportContext) -> list[str]:
    if context.design == DEFAULT_DESIGN.metadata:
        return ["This assumes that the covariates hold every common cause of treatment and outcome."]
    return [f"This assumes that {assumption}." for assumption in context.design.assumptions[:1]]


def _list_details(context: ReportContext) -> Iterator[SummaryDetail]:
    metadata = context.metadata
    yield SummaryDetail("Rows", " ".join(_describe_rows(context)))
    yield SummaryDetail("Columns", " ".join(_describe_columns(context)))
    splits = "no cross-fitting"
    if metadata.folds > 1:
        splits = f"{metadata.folds} folds, {format_count(metadata.repeats, 'split')}"
    yield SummaryDetail("Fit", f"Learner {metadata.learner}; {splits}; seed {metadata.seed}.")
    if notes := [context.render_text(note) for note in metadata.notes[:MAX_NOTES]]:
        if omitted_count := len(metadata.notes) - len(notes):
            notes.append(f"The report lists {omitted_count:,} more.")
        yield SummaryDetail("Notes", " ".join(notes))


def _describe_rows(context: ReportContext) -> Iterator[str]:
    metadata = context.metadata
    control, *other_arms = metadata.arms
    labels = [f"{metadata.treatment} = {control}", *other_arms]
    arms = join_words(
        f"{count:,} with {label}" for label, count in zip(labels, metadata.arm_rows, strict=True)
    )
    yield f"{metadata.rows:,} of {metadata.input_rows:,} analyzed: {arms}."
    for reason, row_count in metadata.left_out_rows:
        yield f"{row_count:,} excluded: {context.render_text(reason)}."
    for phrase in describe_sampling(metadata):
        yield f"{phrase}."


def _describe_columns(context: ReportContext) -> Iterator[str]:
    metadata = context.metadata
    yield (
        f"{format_count(metadata.covariates, 'covariate')}; {format_count(metadata.factors, 'factor')} and "
        f"{format_count(metadata.selected, 'selected column')}."
    )
    if metadata.level_covariates:
        yield f"Level effects for {join_words(metadata.level_covariates, max_items=MAX_LISTED_NAMES)}."
    if metadata.always_adjust:
        yield f"Always adjusted for: {join_words(metadata.always_adjust)}."
    if excluded := metadata.left_out_columns:
        phrases = (f"{column.name} ({context.render_text(column.reason)})" for column in excluded)
        yield f"{len(excluded):,} excluded: {join_words(phrases, max_items=MAX_LISTED_NAMES)}."
