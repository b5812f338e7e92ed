"""The references of the methods paragraph, and sentences that cite them as `${key}`."""

from string import Template

REFERENCES = {
    "fiddle": "Fan J, Jana S, Kulkarni S, Yin Q (2025). Factor informed double deep learning for average "
    "treatment effect estimation. arXiv:2508.17136.",
    "aipw": "Robins JM, Rotnitzky A, Zhao LP (1994). Estimation of regression coefficients when some "
    "regressors are not always observed. Journal of the American Statistical Association 89.",
    "projection": "Fan J, Liao Y (2022). Learning latent factors from diversified projections and its "
    "applications to over-estimated and weak factors. Journal of the American Statistical Association 117.",
    "fast": "Fan J, Gu Y (2024). Factor augmented sparse throughput deep ReLU neural networks for high "
    "dimensional regression. Journal of the American Statistical Association 119.",
    "dml": "Chernozhukov V, Chetverikov D, Demirer M, Duflo E, Hansen C, Newey W, Robins J (2018). "
    "Double/debiased machine learning for treatment and structural parameters. The Econometrics Journal 21.",
    "overlap": "Li F, Morgan KL, Zaslavsky AM (2018). Balancing covariates via propensity score weighting. "
    "Journal of the American Statistical Association 113.",
    "trim": "Crump RK, Hotz VJ, Imbens GW, Mitnik OA (2009). Dealing with limited overlap in estimation of "
    "average treatment effects. Biometrika 96.",
    "bounds": "Chernozhukov V, Cinelli C, Newey W, Sharma A, Syrgkanis V (2022). Long story short: omitted "
    "variable bias in causal machine learning. NBER Working Paper 30302.",
    "evalue": "VanderWeele TJ, Ding P (2017). Sensitivity analysis in observational research: introducing "
    "the E-value. Annals of Internal Medicine 167.",
    "learner": "Kennedy EH (2023). Towards optimal doubly robust estimation of heterogeneous causal "
    "effects. Electronic Journal of Statistics 17.",
    "rate": "Yadlowsky S, Fleming S, Shah N, Brunskill E, Wager S (2025). Evaluating treatment "
    "prioritization rules via rank-weighted average treatment effects. Journal of the American Statistical "
    "Association 120.",
}


def escape_placeholders(text: str) -> str:
    """Return `text` as it must be written in a sentence that has citation placeholders."""
    return text.replace("$", "$$")


class Bibliography:
    """Numbers references in the order of their first citation."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def cite_reference(self, key: str) -> str:
        """Return the bracketed number of `key`, which is in `REFERENCES` or is itself a reference."""
        reference = REFERENCES.get(key, key)
        return f"[{self._numbers.setdefault(reference, len(self._numbers) + 1)}]"

    def resolve_citations(self, sentence: str) -> str:
        """Replace each `${key}` in `sentence` by its number, and `$$` by a dollar sign."""
        template = Template(sentence)
        return template.substitute({key: self.cite_reference(key) for key in template.get_identifiers()})

    def list_references(self) -> list[str]:
        """Return the cited references, in numerical order."""
        return list(self._numbers)
