"""A text classifier that trains in seconds, on any script, with nothing to download."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from sklearn.utils.extmath import randomized_svd

Indexes = NDArray[np.int64]
Floats = NDArray[np.float64]

# These bound time and memory, whatever the size of the table and of its rows.
_MAX_ROWS_HELD = 30_000
_MAX_FEATURES = 100_000
_CHARACTERS_FOR_WORDS, _CHARACTERS_FOR_LETTERS = 4000, 600
_NEIGHBOURS, _WEIGHT_OF_NEIGHBOURS = 8, 0.3
_DIMENSIONS, _ROWS_AT_ONCE = 200, 1000


class TextLearner:
    """A linear SVM for each field, on TF-IDF of words and of letter groups.

    In a table that can be held whole, a row's scores are mixed with those of the rows most like it.
    That lets the rows without a label help.

    A label is a row of codes, one for each field. `text_of` gives a row's text by its index.
    """

    def __init__(self, count: int, text_of: Callable[[int], str]) -> None:
        self._count, self._text_of = count, text_of
        self._held: Any = None
        self._neighbours: Indexes | None = None
        self._models: list[Any] = []
        self._rows, self._labels = np.empty(0, np.int64), np.empty((0, 0), np.int64)
        shared = {"sublinear_tf": True, "max_features": _MAX_FEATURES, "dtype": np.float32}
        self._vectorizers = [
            TfidfVectorizer(
                preprocessor=lambda text: text[:_CHARACTERS_FOR_WORDS].casefold() + " _",
                token_pattern=r"\w+",
                ngram_range=(1, 2),
                **shared,
            ),
            TfidfVectorizer(
                preprocessor=lambda text: text[:_CHARACTERS_FOR_LETTERS].casefold() + " _",
                analyzer="char_wb",
                ngram_range=(2, 5),
                **shared,
            ),
        ]

    def fit(self, rows: Indexes, labels: Indexes) -> None:
        """Learn from these rows, in place of what was learnt before."""
        if not self._models:
            self._choose_features()
        self._rows, self._labels = rows[-_MAX_ROWS_HELD:], labels[-_MAX_ROWS_HELD:]
        features, labels = self._features(self._rows), self._labels
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", UserWarning)  # Of there being many classes.
            self._models = [
                LinearSVC(tol=0.01, random_state=0).fit(features, codes)
                if np.ptp(codes)
                else codes[0]
                for codes in labels.T
            ]

    def predict(self, rows: Indexes) -> tuple[Indexes, Floats]:
        """Return each row's label, and the least lead that any of its codes has over the next."""
        labels = np.empty((len(rows), len(self._models)), np.int64)
        margins = np.full(len(rows), np.inf)
        for start in range(0, len(rows), _MAX_ROWS_HELD):
            part = slice(start, start + _MAX_ROWS_HELD)
            features = self._held if self._held is not None else self._features(rows[part])
            for field, model in enumerate(self._models):
                if not isinstance(model, LinearSVC):  # It has seen only one value.
                    labels[part, field] = model
                    continue
                scores = model.decision_function(features)
                scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
                if self._held is not None:
                    scores = self._smoothed(scores, model.classes_, field)[rows[part]]
                second, first = np.partition(scores, -2)[:, -2:].T
                labels[part, field] = model.classes_[scores.argmax(axis=1)]
                margins[part] = np.minimum(margins[part], first - second)
        return labels, np.where(np.isinf(margins), 2.0, margins)

    def _smoothed(self, scores: Floats, codes: Indexes, field: int) -> Floats:
        """Mix all rows' scores with their neighbours'. One with a label is sure of it."""
        known = scores.copy()
        known[self._rows] = np.where(self._labels[:, [field]] == codes, 1, -1)
        around = known[self._neighbours].mean(axis=1)
        mixed: Floats = (1 - _WEIGHT_OF_NEIGHBOURS) * scores + _WEIGHT_OF_NEIGHBOURS * around
        return mixed

    def _choose_features(self) -> None:
        sample = np.sort(np.random.default_rng(0).permutation(self._count)[:_MAX_ROWS_HELD])
        texts = [self._text_of(row) for row in sample]
        features = sparse.hstack([each.fit_transform(texts) for each in self._vectorizers], "csr")
        if self._count <= _MAX_ROWS_HELD:
            self._held, self._neighbours = features, _nearest_rows(features)

    def _features(self, rows: Indexes) -> Any:
        if self._held is not None:
            return self._held[rows]
        texts = [self._text_of(row) for row in rows]
        return sparse.hstack([each.transform(texts) for each in self._vectorizers], "csr")


def _nearest_rows(features: Any) -> Indexes:
    """Return, for each row, itself and the rows most like it in their main dimensions."""
    dimensions = min(_DIMENSIONS, *features.shape)
    left, weights, _ = randomized_svd(features, dimensions, n_iter=2, random_state=0)
    points = normalize(left * weights)
    count = min(_NEIGHBOURS + 1, len(points))
    nearest = []
    for start in range(0, len(points), _ROWS_AT_ONCE):
        likeness = points[start : start + _ROWS_AT_ONCE] @ points.T
        nearest.append(np.argpartition(likeness, -count, axis=1)[:, -count:].copy())
    return np.vstack(nearest)
