"""An upper bound on the errors in a finite set, from draws that may stop at any time.

The set has an unknown number K of errors. Before each draw we state a probability that it is one.
The ratio of our probability of all draws to their probability under the true K is a martingale
with mean 1, so by Ville's inequality it ever reaches 1/risk with probability at most `risk`. Each
K whose ratio has reached that is ruled out (Waudby-Smith and Ramdas, NeurIPS 2020). A poor stated
probability only takes more draws.

Items may also be taken out by choice between draws. Their errors are known, and prove nothing else.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

RISK = 0.05


class Audit:
    """The draws from one set of `size` items, and what they prove of the items that are left."""

    def __init__(self, size: int, risk: float = RISK) -> None:
        self.left = size
        self.found = 0
        """The errors among the items that were drawn or taken out."""
        self._needed = -math.log(risk)
        self._stated = 0.0
        self._draws: list[tuple[int, int, bool]] = []

    def draw(self, errors: Iterable[bool], expected_rate: float) -> None:
        """Note items drawn uniformly from those left. The rate is chosen before they are seen."""
        for is_error in errors:
            self._stated += math.log(expected_rate if is_error else 1 - expected_rate)
            self._draws.append((self.left, self.found, is_error))
            self.take_out([is_error])

    def take_out(self, errors: Iterable[bool]) -> None:
        """Note items that were chosen in any other way."""
        for is_error in errors:
            self.left -= 1
            self.found += is_error

    def most_errors(self) -> int:
        """Return the most errors that the items left can hold, but for the risk."""

        def is_ruled_out(errors: int) -> bool:
            # The likelihood is log-concave, so past its peak each larger count is ruled out too.
            is_past_peak = self._log_likelihood(errors + 1) <= self._log_likelihood(errors)
            return is_past_peak and self.evidence_lacking(errors) <= 0

        return bisect_left(range(1, self.left + 1), True, key=is_ruled_out)

    def evidence_lacking(self, errors: int) -> float:
        """Return how far the log ratio is from ruling out that so many errors are left."""
        return self._needed - (self._stated - self._log_likelihood(errors))

    def _log_likelihood(self, errors: int) -> float:
        if errors > self.left:
            return -math.inf
        left, found, is_error = np.array(self._draws, dtype=np.int64).reshape(-1, 3).T
        rates = (errors + self.found - found) / left
        return float(np.log(np.where(is_error, rates, 1 - rates)).sum())


def draws_needed(evidence: float, errors: float, limit: float, size: int) -> float:
    """Estimate the draws that rule out `limit` errors among `size` items which hold `errors`."""
    if limit > size or evidence <= 0:
        return 0
    if errors >= limit:
        return size
    rate, null = max(errors / size, 1e-9), min(limit / size, 1 - 1e-9)
    divergence = rate * math.log(rate / null) + (1 - rate) * math.log((1 - rate) / (1 - null))
    # Drawing without replacement tells more, the more of the set is drawn.
    return 1 / (divergence / evidence + 1 / size)
