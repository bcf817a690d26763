"""An eval as one web page."""

from collections import Counter
from collections.abc import Iterator, Sequence

from relaycli.cli.render.score_plot import plot
from relaycli.cli.render.scores import conclusions, findings, pair_names, score_table, shown_input
from relaycli.cli.render.web_page import html, html_rows, page_start, save_page
from relaycli.core.plumbing.text import counted, one_line
from relaycli.evals.evaluation import Evaluation
from relaycli.evals.scores import CaseResult, EvalScore, FieldScore
from relaycli.files.destination import Destination
from relaycli.store.masks.secret_shapes import shareable

# Cases go in <details> folds, which a browser lays out only once opened but still searches.
_CASES_PER_FOLD = 100
_MAX_LABELS = 16
_MAX_CHARACTERS = 2000
_STYLE = """
h2 { font-size: 1.15rem; margin-top: 2rem } h3 { font-size: 1rem; margin: 1rem 0 .3rem }
.wide { overflow-x: auto } .wide table { table-layout: auto; width: auto }
.wide th, .wide td { white-space: nowrap; font-variant-numeric: tabular-nums }
svg { max-width: 100%; font-size: 13px; fill: currentColor }
path { fill: none; stroke: currentColor } .bar { stroke-width: 2 }
.grid { stroke: #8884 } .lead { stroke-dasharray: 2 4; opacity: .7 }
.pairs { display: flex; flex-wrap: wrap; gap: 0 2.5rem } .pairs > div { max-width: 100% }
.pairs p, .pairs h3 { margin: .2rem 0; overflow-wrap: anywhere } caption { text-align: left }
.matrix { font-size: .85rem } .matrix td { text-align: center } .matrix th { font-weight: 400 }
.matrix .given { writing-mode: vertical-rl; rotate: 180deg; vertical-align: middle }
.matrix .given, .matrix td { padding: .4rem }
.cases th { position: sticky; top: 0; background: Canvas } .cases th:first-child { width: 3.5rem }
.cases div { max-height: 12rem; overflow: auto } small { display: block; font-weight: 600 }
.pass { background: #3c52 } .fail { background: #f442 }
"""


def write_page(file: Destination, evaluation: Evaluation, scores: Sequence[EvalScore]) -> None:
    """Write the scores, their plot, the confusion matrices and the cases."""
    save_page(file, (f"{piece}\n" for piece in _pieces(evaluation, scores)))


def _pieces(evaluation: Evaluation, scores: Sequence[EvalScore]) -> Iterator[str]:
    names, (heading, *rows) = pair_names(scores), score_table(scores)
    recipes = ", ".join(dict.fromkeys(each.recipe for each in scores))
    yield page_start(f"{recipes}: {counted(scores[0].cases, 'case')}", _STYLE)
    yield from (f"<p>{html(sentence)}</p>" for sentence in conclusions(scores))
    yield f'<div class="wide"><table>{html_rows(heading, rows)}</table></div>'
    if all(each.is_checked for each in scores):
        yield plot(scores, names, evaluation.repeat)
    yield '<h2>Fields and checks</h2><div class="pairs">'
    for name, score in zip(names, scores, strict=True):
        yield f"<div><h3>{html(name)}</h3>"
        yield from (f"<p>{html(line)}</p>" for line in findings(score))
        yield from (_matrix(field, own) for field, own in score.fields.items())
        yield "</div>"
    yield "</div>"
    yield from _cases(evaluation, scores, names)
    yield "</html>"


def _matrix(name: str, field: FieldScore) -> str:
    sizes = Counter({label: sum(row.values()) for label, row in field.confusion.items()})
    expected = sorted(label for label, _ in sizes.most_common(_MAX_LABELS))
    unexpected: Counter[str] = Counter()
    for label in expected:
        unexpected.update({b: n for b, n in field.confusion[label].items() if b not in expected})
    given = [*expected, *(label for label, _ in unexpected.most_common(3))]
    has_others = len(unexpected) > 3
    headings = [*given, "(others)"] if has_others else given
    top = "".join(f'<th class="given">{html(one_line(label, 28))}' for label in headings)
    lines = [f"<tr><th>expected ↓ given →{top}"]
    for label in expected:
        counts = [field.confusion[label].get(other, 0) for other in given]
        if has_others:
            counts.append(sizes[label] - sum(counts))
        diagonal = given.index(label)
        cells = (_count_cell(n, sizes[label], at == diagonal) for at, n in enumerate(counts))
        lines.append(f"<tr><th>{html(one_line(label, 28))}{''.join(cells)}")
    is_cut = len(sizes) > _MAX_LABELS
    part = f", the {_MAX_LABELS} commonest of {len(sizes):,} values" if is_cut else ""
    caption = f"<caption>{html(name)}{part}</caption>"
    return f'<div class="wide"><table class="matrix">{caption}{"".join(lines)}</table></div>'


def _count_cell(count: int, total: int, is_right: bool) -> str:
    colour = f"rgb({'51 204 85' if is_right else '255 68 68'} / {0.1 + 0.5 * count / total:.2f})"
    return f'<td style="background: {colour}">{count:,}' if count else "<td>"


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


def _cases(evaluation: Evaluation, scores: Sequence[EvalScore], names: list[str]) -> Iterator[str]:
    groups = _grouped(evaluation, scores)
    head = "<tr><th>Row<th>Input" + "".join(f"<th>{html(name)}" for name in names)
    state = " open"
    for title, indexes in groups.items():
        if indexes:
            yield f"<h2>{title}: {len(indexes):,}</h2>"
        for start in range(0, len(indexes), _CASES_PER_FOLD):
            fold = indexes[start : start + _CASES_PER_FOLD]
            yield f"<details{state}><summary>{start + 1:,} to {start + len(fold):,}</summary>"
            yield f'<table class="cases">{head}'
            for case in map(evaluation.case_at, fold):
                asked = _clipped(shown_input(evaluation, case))
                answers = "".join(map(_answer_cell, case.results, scores))
                yield f"<tr><td>{case.row}<td>{asked}{answers}</tr>"
            yield "</table></details>"
            state = ""


def _answer_cell(result: CaseResult, score: EvalScore) -> str:
    if result.passed and not score.is_checked:
        return f"<td>{_clipped(result.text)}"
    notes = [f"✗ {one_line(shareable(failure), 300)}" for failure in result.failures] or [
        "✓ passed"
    ]
    verdict = "".join(f"<small>{html(note)}</small>" for note in notes)
    return f'<td class="{"pass" if result.passed else "fail"}">{verdict}{_clipped(result.text)}'


def _clipped(text: str) -> str:
    text = shareable(text)  # Before the cut, which could leave half a secret.
    shown = text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}…"
    return f"<div>{html(shown)}</div>"
