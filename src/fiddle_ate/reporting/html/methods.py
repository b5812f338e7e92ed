"""The methods paragraph of the report, which follows the options used, and its references."""

from collections.abc import Iterator
from typing import NamedTuple

from fiddle_ate.analyses.records import Effect
from fiddle_ate.messages.formatting import format_count
from fiddle_ate.options.flags import AUTO
from fiddle_ate.reporting.citations import Bibliography
from fiddle_ate.reporting.context import ReportContext
from fiddle_ate.reporting.html.commentary import describe_fallback_arms, get_estimand_name
from fiddle_ate.reporting.labels import get_measure_name, join_words
from fiddle_ate.reporting.metadata import FitMetadata
from fiddle_ate.reporting.number_format import format_level, format_percent
from fiddle_ate.reporting.sections.registry import EFFECTS


class MethodsParagraph(NamedTuple):
    text: str
    references: list[str]


def build_methods_paragraph(context: ReportContext) -> MethodsParagraph:
    """Describe the estimator, the models as the fit recorded them, the intervals and the other analyses."""
    metadata = context.metadata
    bibliography = Bibliography()
    effects = [effect for _, table in context.list_tables(EFFECTS) for effect in table]
    sentences = list(_describe_estimator(context, effects, bibliography))
    sentences.append(_describe_covariates(metadata, bibliography))
    if metadata.always_adjust:
        sentences.append(f"Every model included {join_words(metadata.always_adjust)}, without selection.")
    sentences += map(bibliography.resolve_citations, metadata.model_sentences)
    sentences += _describe_sampling(metadata)
    if effects:
        sentences += _describe_population(effects, context.options.get("trim"), bibliography)
        sentences += _describe_intervals(metadata, effects)
    for section in context.sections:
        if section.methods_sentence and context.list_tables(section):
            sentences.append(bibliography.resolve_citations(section.methods_sentence))
    return MethodsParagraph(text=" ".join(sentences), references=bibliography.list_references())


def _describe_estimator(
    context: ReportContext, effects: list[Effect], bibliography: Bibliography
) -> Iterator[str]:
    metadata = context.metadata
    design = context.design
    version = dict(context.cache.provenance.versions)["fiddle_ate"]
    estimand_names = []
    for estimand in dict.fromkeys(effect.estimand for effect in effects) or [context.requested_estimand]:
        citation = f" {bibliography.cite_reference('overlap')}" if estimand == "overlap" else ""
        estimand_names.append(get_estimand_name(estimand) + citation)
    outcomes = [effect.outcome for effect in effects] or [outcome.name for outcome in metadata.outcomes]
    yield (
        f"We {'estimated' if effects else 'set out to estimate'} the {join_words(estimand_names)} of "
        f"{metadata.treatment} on {join_words(dict.fromkeys(outcomes))} in "
        f"{format_count(metadata.rows, 'row')}, by {bibliography.resolve_citations(design.estimator)}, "
        f"using fiddle-ate {version}."
    )
    if design.citations:
        citations = join_words(map(bibliography.cite_reference, design.citations))
        yield f"The {design.name} design follows {citations}."
    if context.positivity_error is not None:
        requested_name = get_estimand_name(context.requested_estimand)
        if arms := describe_fallback_arms(context):
            yield f"The {requested_name} is reported only{arms}, because the data lack overlap for the rest."
        else:
            yield f"The {requested_name} is not reported, because the data lack overlap for it."


def _describe_covariates(metadata: FitMetadata, bibliography: Bibliography) -> str:
    columns = format_count(metadata.columns, "column")
    covariates = f"{format_count(metadata.covariates, 'covariate')} ({columns} after coding)"
    if not metadata.factors:
        return f"We adjusted for {covariates}, with no factors."
    return (
        f"We adjusted for {covariates}, from which diversified projection "
        f"{bibliography.cite_reference('projection')} took {format_count(metadata.factors, 'factor')}."
    )


def _describe_sampling(metadata: FitMetadata) -> Iterator[str]:
    if metadata.weights:
        yield f"Rows were weighted by the sampling weights {metadata.weights}."
    if any(metadata.missing_outcomes):
        yield (
            "Missing outcomes were taken to be missing at random, and corrected for by the "
            "inverse probability of observation."
        )


def _describe_population(effects: list[Effect], trim: object, bibliography: Bibliography) -> Iterator[str]:
    if trim:
        trimming_rule = f"a minimum propensity of {trim}"
        if trim == AUTO:
            trimming_rule = f"the rule of least variance {bibliography.cite_reference('trim')}"
        min_share = min(effect.share_kept for effect in effects)
        yield (
            f"Trimming by {trimming_rule} kept at least {format_percent(min_share)} of the target population."
        )
    if any(effect.extrapolated for effect in effects):
        yield "The data lack overlap for this estimand, which was extrapolated from the outcome model."


def _describe_intervals(metadata: FitMetadata, effects: list[Effect]) -> Iterator[str]:
    first = effects[0]
    grouping = f", within groups of {first.by}" if first.by else ""
    yield (
        "Each effect is given as the "
        f"{join_words(dict.fromkeys(map(get_measure_name, effects)), 'or')}{grouping}."
    )
    sides = "two-sided" if first.alternative == "two-sided" else "one-sided"
    simultaneity = " and simultaneous" if first.joint else ""
    target = "the population" if first.interval == "population" else "the analysed rows"
    transform = "" if first.scale == "difference" else " of the log ratio"
    clustering = (
        f", clustered by {metadata.cluster} ({metadata.clusters:,} clusters)" if metadata.clusters else ""
    )
    yield (
        f"The {format_level(first.level)} confidence intervals are {sides}{simultaneity}, are for the effect "
        f"in {target}, and come from the influence function{transform}{clustering}."
    )
    if any(effect.small_counts for effect in effects):
        yield "Where an arm has few events, they invert a score or likelihood-ratio test instead."
