"""Cross-fit the nuisance tasks of the default design, and compute AIPW scores from the predictions."""

import numpy as np

from fiddle_ate.designs.unconfounded import Unconfounded
from fiddle_ate.nuisance.cross_fitting import cross_fit_tasks
from fiddle_ate.options.fitting import LearnerConfig

DESIGN = Unconfounded()


def cross_fit(study, learner="auto", tuning=None, **options):
    tasks = DESIGN.build_tasks(study.sample)
    config = LearnerConfig(learner=learner, **options)
    row_structure = DESIGN.build_row_structure(study.sample)
    return cross_fit_tasks(study.matrix, tasks, row_structure, config, tuning=tuning)


def build_arm_rows(sample, nuisances):
    return DESIGN.build_arm_rows(sample, nuisances, slice(None))


def predict_arms(study, learner="auto", tuning=None, **options):
    return build_arm_rows(study.sample, cross_fit(study, learner, tuning, **options))


def compute_aipw_scores(predictions, outcome, arm):
    """Return each row's score for the mean outcome under each arm, shape (n, arms)."""
    means = predictions.outcome_mean[:, 0]
    is_observed = (arm[:, None] == np.arange(means.shape[1])) & ~np.isnan(outcome)[:, None]
    return means + np.where(is_observed, outcome[:, None] - means, 0) / predictions.propensity
