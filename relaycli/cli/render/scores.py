"""An eval's scores as text, for the terminal and the web page."""

from collections.abc import Iterator, Sequence
from itertools import islice

from relaycli.cli.render import figures, output
from relaycli.core.plumbing.jsontext import as_text
from relaycli.core.plumbing.text import counted, one_line
from relaycli.engine.pricing import Bill
from relaycli.evals.evaluation import Evaluation
from relaycli.evals.scores import Case, EvalScore
from relaycli.evals.statistics import SIGNIFICANCE

_MAX_SHOWN = 3
_WIDTH = 96


def pair_names(scores: Sequence[EvalScore]) -> list[str]:
    """Name each recipe-and-target pair, leaving out whichever part they all share."""
    if len(scores) > 1 and len({each.recipe for each in scores}) == 1:
        return [each.target for each in scores]
    if len(scores) > 1 and len({each.target for each in scores}) == 1:
        return [each.recipe for each in scores]
    return [f"{each.recipe} on {each.target}" for each in scores]


def score_table(scores: Sequence[EvalScore]) -> list[list[str]]:
    """Return a heading, and a row for each pair."""
    is_judged = any(each.judges_bill.calls for each in scores)
    heading = ["RECIPE", "TARGET", "SCORE", "95% INTERVAL", "PASSED", "ERRORS", "COST", "LATENCY"]
    if is_judged:
        heading.append("JUDGING")
    rows = [heading]
    for each in scores:
        row = [
            each.recipe,
            each.target,
            *_score_cells(each),
            f"{each.errors:,}",
            _cost(each.answers_bill),
            "-" if each.median_latency_ms is None else figures.duration(each.median_latency_ms),
        ]
        if is_judged:
            row.append(_cost(each.judges_bill))
        rows.append(row)
    return rows


def _score_cells(score: EvalScore) -> list[str]:
    if score.interval is None:
        return ["-", "-", "-"]
    interval = " to ".join(f"{bound:.1%}" for bound in score.interval)
    return [f"{score.score:.1%}", interval, f"{score.passed:,}/{score.cases:,}"]


def _cost(bill: Bill) -> str:
    return figures.cost(bill).replace("about ", "~") or "-"


def conclusions(scores: Sequence[EvalScore]) -> Iterator[str]:
    """Say how each later pair compares with the first, and which recipes have no score."""
    for recipe in dict.fromkeys(each.recipe for each in scores if not each.is_checked):
        yield f"{recipe} has no score, since it has no checks and there is no --expect."
    first, *names = pair_names(scores)
    for name, score in zip(names, scores[1:], strict=True):
        if score.agreement:
            same, cases = score.agreement.cases, counted(score.cases, "case")
            rest = score.cases - same
            yield f"{name} agrees with {first} on {same:,} of {cases}, and differs on {rest:,}."
        if score.versus_first is None:
            continue
        better, worse, p = score.versus_first
        chance = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
        split = f"wins {counted(better, 'case')} and loses {worse:,} ({chance})"
        if not better + worse:
            yield f"{name} passes the very same cases as {first}."
        elif p < SIGNIFICANCE:
            how = "better" if better > worse else "worse"
            yield f"{name} is {how} than {first} by more than chance: it {split}."
        else:
            yield f"Against {first}, {name} {split}. That could be chance."


def findings(score: EvalScore) -> Iterator[str]:
    """Describe a pair's fields and checks, a line for each."""
    for name, field in score.fields.items():
        detail = f"macro F1 {field.macro_f1:.3f}"
        if field.items:
            detail = f"its items have precision {field.precision:.1%} and recall {field.recall:.1%}"
        yield f"{name}: {field.accuracy:.1%} right, {detail}"
    for name, passed in score.checks.items():
        yield f"{name}: passed {passed:,} of {counted(score.cases, 'case')}"
    if score.agreement:
        for name, same in score.agreement.fields.items():
            yield f"{name}: agrees with the first in {same:,} of {counted(score.cases, 'case')}"
    if score.unsteady:
        yield f"{counted(score.unsteady, 'case')} passed in only some of the repeats"


def shown_input(evaluation: Evaluation, case: Case) -> str:
    """Return the cells of a case that went into its prompt."""
    used = {
        name: cell for name, cell in case.cells.items() if evaluation.cases.columns.is_used(name)
    }
    shown = {"file": case.cells["file"], **used} if "file" in case.cells else used
    return "\n".join(
        as_text(cell) if len(shown) == 1 else f"{name}: {as_text(cell)}"
        for name, cell in shown.items()
    )


def print_report(evaluation: Evaluation, scores: Sequence[EvalScore]) -> None:
    """Print each pair's commonest and first mistakes, and then the table of scores."""
    for at, (name, score) in enumerate(zip(pair_names(scores), scores, strict=True)):
        output.line(name, "bold")
        for line in findings(score):
            output.line(f"  {one_line(line, _WIDTH)}")
        for field, own in score.fields.items():
            for (expected, given), count in own.mistakes.most_common(_MAX_SHOWN):
                if count > 1:
                    mistake = f"{one_line(expected, 30)} was taken for {one_line(given, 30)}"
                    output.line(f"  {count:,} times, {field} {mistake}")
        wrong = (index for index, passed in enumerate(score.passes) if not passed)
        for case in map(evaluation.case_at, islice(wrong, _MAX_SHOWN)):
            asked = one_line(f"row {case.row}: {shown_input(evaluation, case)}", _WIDTH)
            output.line(f"  {asked}", "dim")
            output.line(f"    {one_line('; '.join(case.results[at].failures), _WIDTH)}", "red")
        output.line()
    output.table(score_table(scores))
    for sentence in conclusions(scores):
        output.line(sentence)
