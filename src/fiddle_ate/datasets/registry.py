"""A SYNTHETIC registry of bariatric surgery, whose effects are known.

It has the size and the kinds of column of MBSAQIP 2017, the registry that the FIDDLE authors analysed, which
is open only to its member centers. Every record and every effect here is simulated and is not evidence about
real operations.
"""

import numpy as np
from scipy.special import expit, softmax
lazy import polars as pl

from fiddle_ate.validation import check_integer

OPERATIONS = ("sleeve", "bypass", "band", "duodenal switch", "SADI-S")

REGISTRY_EFFECTS = {
    "bmi_reduction": {"bypass": 0.1, "band": -1.0, "duodenal switch": 0.4, "SADI-S": -0.5},
    "readmitted": {"bypass": 1.8, "band": 0.6, "duodenal switch": 2.2, "SADI-S": 1.5},
}
"""Each operation against the sleeve, in the whole population: a difference in BMI units, and a risk ratio."""

# Each condition's log odds: an intercept, and slopes on standardized age, BMI and an unmeasured frailty.
_CONDITIONS = {
    "reflux": (-0.9, 0.3, 0.0, 0.3),
    "sleep_apnoea": (-0.5, 0.4, 0.4, 0.4),
    "hypertension": (0.0, 0.9, 0.2, 0.6),
    "hyperlipidaemia": (-1.4, 0.8, 0.0, 0.6),
    "smoker": (-2.4, -0.3, 0.0, 0.2),
    "copd": (-4.4, 0.6, 0.2, 0.7),
    "oxygen_dependent": (-5.4, 0.5, 0.5, 0.7),
    "mobility_device": (-4.5, 0.6, 0.6, 0.6),
    "past_infarction": (-4.8, 0.7, 0.0, 0.7),
    "past_angioplasty": (-4.4, 0.8, 0.0, 0.7),
    "past_heart_surgery": (-4.9, 0.7, 0.0, 0.6),
    "past_thrombosis": (-4.3, 0.4, 0.3, 0.5),
    "past_embolism": (-4.6, 0.3, 0.3, 0.5),
    "venous_stasis": (-4.9, 0.4, 0.5, 0.5),
    "anticoagulated": (-4.0, 0.6, 0.2, 0.7),
    "vena_cava_filter": (-5.4, 0.2, 0.5, 0.5),
    "renal_insufficiency": (-5.4, 0.4, 0.0, 0.9),
    "dialysis": (-6.0, 0.1, 0.0, 0.9),
    "steroids": (-4.1, 0.2, 0.0, 0.4),
    "past_foregut_surgery": (-2.9, 0.3, -0.2, 0.1),
    "fatty_liver": (-1.9, 0.1, 0.3, 0.3),
    "depression": (-1.1, 0.0, 0.1, 0.3),
    "osteoarthritis": (-1.6, 0.7, 0.3, 0.2),
}

# Each test's mean, standard deviation, correlation with frailty and fraction of missing values.
_LAB_TESTS = {
    "albumin": (4.1, 0.4, -0.4, 0.25),
    "haematocrit": (41.0, 3.7, -0.3, 0.08),
    "creatinine": (0.9, 0.15, 0.4, 0.1),
    "hba1c": (6.1, 0.6, 0.5, 0.4),
    "systolic_pressure": (132.0, 15.0, 0.3, 0.0),
}

REGISTRY_COVARIATES = (
    *("age", "sex", "race", "hispanic", "insurance", "region"),
    *("height", "weight", "bmi", "highest_bmi"),
    *("diabetes", "asa_class", "functional_status", "pressure_drugs"),
    *_CONDITIONS,
    *_LAB_TESTS,
)
"""The 42 columns that were recorded before surgery."""

_ROWS_PER_HOSPITAL = 220
_MALE_FRACTION = 0.2
_HISPANIC_FRACTION = 0.13

type _Columns = dict[str, np.ndarray]

_LEVELS = {
    "operation": OPERATIONS,
    "sex": ("female", "male"),
    "race": ("white", "black", "asian", "other", "not reported"),
    "insurance": ("private", "public", "self-pay"),
    "region": ("south", "north-east", "midwest", "west"),
    "diabetes": ("no", "non-insulin", "insulin"),
    "asa_class": ("I", "II", "III", "IV"),
    "functional_status": ("independent", "partly dependent", "dependent"),
    **dict.fromkeys(("readmitted", "hispanic", *_CONDITIONS), ("no", "yes")),
}


def bariatric_registry(n: int = 174_013, seed: int = 0) -> pl.DataFrame:
    """Simulate a SYNTHETIC table of `n` operations; no row is a real patient.

    The treatment is `operation`, with "sleeve" as the control; two of the other four make up under 1% of the
    rows each. The outcomes at 30 days are `bmi_reduction`, with about 7% missing values, and `readmitted`.
    `hospital` is a cluster, `REGISTRY_COVARIATES` names the covariates and `REGISTRY_EFFECTS` holds the true
    effects.

    The effects on BMI grow with BMI, and are 20% above their average in men and 5% below it in women.

    Parameters
    ----------
    n
        The number of rows.
    seed
        Seeds every random draw.
    """
    n = check_integer("n", n, minimum=1)
    rng = np.random.default_rng(seed)
    x = _simulate_covariates(rng, n)
    operation = (rng.random((n, 1)) > _compute_propensities(x).cumsum(1)[:, :-1]).sum(1)
    hospital = rng.integers(0, max(n // _ROWS_PER_HOSPITAL, 1), n)
    columns = {"operation": operation, **_simulate_outcomes(rng, x, operation, hospital)}
    columns |= {name: x[name] for name in REGISTRY_COVARIATES}
    table = pl.DataFrame(
        pl.Series(name, _LEVELS[name], pl.Enum(_LEVELS[name])).gather(values.astype(np.uint32))
        if name in _LEVELS
        else pl.Series(name, values, nan_to_null=True)
        for name, values in columns.items()
    )
    return table.insert_column(0, ("synthetic-" + pl.Series(hospital + 1).cast(pl.String)).alias("hospital"))


def _standardize_age(x: _Columns) -> np.ndarray:
    return (x["age"] - 45) / 12


def _standardize_bmi(x: _Columns) -> np.ndarray:
    return (x["bmi"] - 45) / 7


def _match_level(x: _Columns, name: str, level: str) -> np.ndarray:
    return x[name] == _LEVELS[name].index(level)


def _simulate_covariates(rng: np.random.Generator, n: int) -> _Columns:
    x: _Columns = {
        "age": np.rint(18 + 62 * rng.beta(2.6, 3.4, n)).astype(np.int64),
        "bmi": (32 + rng.gamma(3.25, 4, n)).round(1),
        "sex": rng.random(n) < _MALE_FRACTION,
        "race": rng.choice(5, n, p=[0.72, 0.17, 0.01, 0.02, 0.08]),
        "hispanic": rng.random(n) < _HISPANIC_FRACTION,
        "insurance": rng.choice(3, n, p=[0.68, 0.25, 0.07]),
        "region": rng.choice(4, n, p=[0.38, 0.24, 0.21, 0.17]),
    }
    age = _standardize_age(x)
    bmi = _standardize_bmi(x)
    frailty = rng.standard_normal(n)
    x["height"] = rng.normal(164 + 14 * x["sex"], 7).round()
    x["weight"] = (x["bmi"] * (x["height"] / 100) ** 2).round(1)
    x["highest_bmi"] = (x["bmi"] + rng.exponential(2.2, n)).round(1)

    def draw_ordinal(linear_predictor: np.ndarray, *thresholds: float) -> np.ndarray:
        return np.searchsorted(thresholds, linear_predictor + rng.logistic(size=n))

    x["diabetes"] = draw_ordinal(0.5 * age + 0.7 * frailty, 1.2, 2.7)
    x["asa_class"] = draw_ordinal(0.3 * age + 0.6 * bmi + 0.5 * frailty, -5.5, -1.3, 3.6)
    x["functional_status"] = draw_ordinal(0.4 * age + 0.4 * bmi + 0.6 * frailty, 4.8, 6)
    for name, (intercept, age_slope, bmi_slope, frailty_slope) in _CONDITIONS.items():
        x[name] = draw_ordinal(intercept + age_slope * age + bmi_slope * bmi + frailty_slope * frailty, 0)
    x["pressure_drugs"] = x["hypertension"] * (1 + draw_ordinal(0.4 * frailty, 0, 1.5))
    for name, (mean, standard_deviation, correlation, missing_fraction) in _LAB_TESTS.items():
        z_score = correlation * frailty + np.sqrt(1 - correlation**2) * rng.standard_normal(n)
        result = mean + standard_deviation * z_score
        x[name] = np.where(rng.random(n) < missing_fraction, np.nan, result.round(2))
    return x


def _compute_propensities(x: _Columns) -> np.ndarray:
    """Favor larger operations at a high BMI, and a bypass with reflux or diabetes. Positivity holds."""
    age = _standardize_age(x)
    bmi = _standardize_bmi(x)
    bounded_bmi = 2 * np.tanh(bmi / 2)
    diabetic = x["diabetes"] > 0
    self_pay = _match_level(x, "insurance", "self-pay")
    log_odds = [
        np.zeros(len(age)),
        -1.45 + 0.25 * bounded_bmi + 0.7 * x["reflux"] + 0.35 * x["diabetes"] + 0.1 * age - 0.5 * self_pay,
        -3.8 - 0.5 * bounded_bmi - 0.3 * diabetic + 0.6 * self_pay - 0.15 * age,
        -4.85 + 0.7 * bounded_bmi + 0.4 * diabetic + 0.3 * x["sex"],
        -5.35 + 0.5 * bounded_bmi + 0.3 * diabetic + 0.5 * _match_level(x, "region", "west"),
    ]
    return softmax(np.column_stack(log_odds), axis=1)


def _simulate_outcomes(
    rng: np.random.Generator, x: _Columns, operation: np.ndarray, hospital: np.ndarray
) -> _Columns:
    n = len(operation)
    age = _standardize_age(x)
    bmi = _standardize_bmi(x)
    difference = np.array([0, *REGISTRY_EFFECTS["bmi_reduction"].values()])[operation]
    risk_ratio = np.array([1, *REGISTRY_EFFECTS["readmitted"].values()])[operation]
    reduction = 2.7 + 0.9 * np.tanh(bmi / 1.5) + 0.15 * bmi * x["sex"] + 0.35 * x["sex"] - 0.12 * age
    reduction += -0.15 * x["diabetes"] - 0.1 * x["reflux"] - 0.08 * (x["highest_bmi"] - x["bmi"])
    reduction += difference * (1 + 0.2 * bmi) * (0.95 + 0.25 * x["sex"])  # each factor averages 1
    reduction += rng.normal(0, 0.2, hospital.max() + 1)[hospital] + rng.normal(0, 1.2, n)
    self_pay = _match_level(x, "insurance", "self-pay")
    is_missing = rng.random(n) < expit(-2.75 - 0.4 * age + 0.25 * bmi + 0.6 * self_pay)
    risk_score = 0.3 * bmi + 0.4 * x["diabetes"] + 0.4 * x["reflux"] + 0.7 * x["anticoagulated"] + 0.1 * age
    return {
        "bmi_reduction": np.where(is_missing, np.nan, reduction.round(2)),
        "readmitted": rng.random(n) < risk_ratio * 0.2 * expit(risk_score - 2),
    }
