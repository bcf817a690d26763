"""Estimating how likely a guess is wrong, from its margin.

The rows that are asked mostly have small margins, so they say little of the many that have large
ones. A curve with three parameters carries over what they do say. It only steers what is asked.
"""

from collections.abc import Sequence

import numpy as np

from relaycli.runs.agreement.learner import Floats, Indexes

Trial = tuple[Floats, Indexes]
"""The margin of each guess that one round put to the test, and whether it was wrong."""

_MARGINS = np.linspace(0, 3, 31)
_WEIGHT_DECAY = 0.8

# A curve starts at a height, and falls at a pace to a floor, which is the model's own noise.
_HEIGHTS, _PACES, _FLOORS = (
    each.reshape(-1, 1)
    for each in np.meshgrid(
        np.geomspace(0.01, 0.9, 20), np.geomspace(1, 8, 22), np.geomspace(0.001, 0.9, 20)
    )
)
_CURVES = _FLOORS + (1 - _FLOORS) * _HEIGHTS * np.exp(-_PACES * _MARGINS)
_LOG_WRONG, _LOG_RIGHT = np.log(_CURVES), np.log1p(-_CURVES)
# An SVM's margins have much the same scale on any table. Low floors are likelier than high ones.
_LOG_PRIOR = -0.5 * (np.log(_PACES / 4) / 0.1) ** 2 - np.log(_FLOORS)


def risks_of(margins: Floats, trials: Sequence[Trial]) -> Floats:
    """Return the mean of all curves, weighted by how well each explains the trials."""
    tried, wrong = np.zeros(len(_MARGINS)), np.zeros(len(_MARGINS))
    for age, (own, is_wrong) in enumerate(reversed(trials)):
        nearest = np.abs(own[:, None] - _MARGINS).argmin(axis=1)
        np.add.at(tried, nearest, _WEIGHT_DECAY**age)
        np.add.at(wrong, nearest, _WEIGHT_DECAY**age * is_wrong)
    fit = _LOG_PRIOR[:, 0] + _LOG_WRONG @ wrong + _LOG_RIGHT @ (tried - wrong)
    weights = np.exp(np.maximum(fit - fit.max(), -50))
    curve = weights @ _CURVES / weights.sum()
    risks: Floats = np.interp(margins, _MARGINS, curve)
    return risks
