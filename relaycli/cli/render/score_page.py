"""An eval as one web page."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from markupsafe import Markup

from relaycli.cli.render.score_plot import plot
from relaycli.cli.render.scores import conclusions, findings, pair_names, score_table
from relaycli.core.plumbing.text import counted, one_line
from relaycli.evals.evaluation import Evaluation
from relaycli.evals.scores import EvalScore, FieldScore
from relaycli.files.destination import Destination
from relaycli.runs.pages import rendering
from relaycli.runs.pages.evidence import Evidence
from relaycli.store.masks.secret_shapes import shareable

_MAX_LABELS = 16
_MAX_UNEXPECTED = 3


class _Matrix(NamedTuple):
    """A confusion matrix. Each line has an expected label, and its cells' counts and colours."""

    caption: str
    given: list[str]
    lines: list[tuple[str, list[tuple[int, str]]]]


def write_page(file: Destination, evaluation: Evaluation, scores: Sequence[EvalScore]) -> None:
    """Write the scores, their plot, the confusion matrices and the cases."""
    names, cases = pair_names(scores), evaluation.cases
    recipes = ", ".join(dict.fromkeys(each.recipe for each in scores))
    pairs = [
        {
            "name": name,
            "is_checked": score.is_checked,
            "findings": list(findings(score)),
            "matrices": [_matrix(field, own) for field, own in score.fields.items()],
        }
        for name, score in zip(names, scores, strict=True)
    ]
    picture = ""
    if all(each.is_checked for each in scores):
        picture = Markup(plot(scores, names, evaluation.repeat))  # It escapes its own labels.
    rendering.write_page(
        file,
        "eval.html",
        scores[0].cases,
        title=f"{recipes}: {counted(scores[0].cases, 'case')}",
        conclusions=conclusions(scores),
        table=score_table(scores),
        plot=picture,
        pairs=pairs,
        sections=_grouped(evaluation, scores),
        case_at=evaluation.case_at,
        evidence_of=partial(Evidence.of_row, cases.rows, columns=cases.columns),
    )


def _matrix(name: str, field: FieldScore) -> _Matrix:
    sizes = Counter({label: sum(row.values()) for label, row in field.confusion.items()})
    expected = sorted(label for label, _ in sizes.most_common(_MAX_LABELS))
    unexpected: Counter[str] = Counter()
    for label in expected:
        unexpected.update({b: n for b, n in field.confusion[label].items() if b not in expected})
    given = [*expected, *(label for label, _ in unexpected.most_common(_MAX_UNEXPECTED))]
    has_others = len(unexpected) > _MAX_UNEXPECTED
    lines = []
    for diagonal, label in enumerate(expected):
        counts = [field.confusion[label].get(other, 0) for other in given]
        if has_others:
            counts.append(sizes[label] - sum(counts))
        cells = [(n, _colour(n / sizes[label], at == diagonal)) for at, n in enumerate(counts)]
        lines.append((_heading(label), cells))
    if has_others:
        given.append("(others)")
    if len(sizes) > _MAX_LABELS:
        name += f", the {_MAX_LABELS} commonest of {len(sizes):,} values"
    return _Matrix(name, list(map(_heading, given)), lines)


def _heading(label: str) -> str:
    return one_line(shareable(label), 28)


def _colour(share: float, is_right: bool) -> str:
    return f"rgb({'51 204 85' if is_right else '255 68 68'} / {0.1 + 0.5 * share:.2f})"


def _grouped(evaluation: Evaluation, scores: Sequence[EvalScore]) -> dict[str, list[int]]:
    """Return the places of the cases under each heading, with the most telling first."""
    if evaluation.compares_answers:
        differing: list[int] = []
        same: list[int] = []
        for index, case in enumerate(evaluation.results()):
            group = differing if case.differs else same
            group.append(index)
        return {"Disagreements": differing, "Answered alike": same}
    titles = {(False, True): "Disagreements", (False,): "Failed", (True,): "Passed"}
    if len(scores) > 1:
        titles |= {(False,): "Failed by all", (True,): "Passed by all"}
    elif not scores[0].is_checked:
        titles[(True,)] = "Answered"
    groups: dict[str, list[int]] = {title: [] for title in titles.values()}
    for index, passes in enumerate(zip(*(each.passes for each in scores), strict=True)):
        groups[titles[tuple(sorted({*passes}))]].append(index)
    return groups
