"""JUnit XML."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple
from xml.sax.saxutils import escape, quoteattr

from relaycli.core.plumbing.text import printable
from relaycli.store.masks.secret_shapes import shareable

if TYPE_CHECKING:
    from relaycli.evals.evaluation import Evaluation
    from relaycli.evals.scores import EvalScore
    from relaycli.files.destination import Destination

_NOT_IN_XML = re.compile("[\ufffe\uffff]")


class Test(NamedTuple):
    """A test case. `outcome` is `failure`, `skipped`, or empty if it passed."""

    name: str
    outcome: str
    message: str


class Suite(NamedTuple):
    """A test suite. Its counts come first in the file, so they are given apart from its tests."""

    name: str
    seconds: float
    counts: tuple[int, int, int]
    """All its tests, its failures, and those that were skipped."""
    tests: Iterable[Test]


def document(name: str, suites: Sequence[Suite]) -> Iterator[bytes]:
    """Yield the file in pieces."""
    totals = [sum(counts) for counts in zip(*(suite.counts for suite in suites), strict=True)]
    yield b"<?xml version='1.0' encoding='utf-8'?>\n"
    yield f"<testsuites name={_value(name)} {_counts(totals)}>\n".encode()
    for suite in suites:
        own, counts = _value(suite.name), _counts(suite.counts)
        yield f'  <testsuite name={own} time="{suite.seconds:.3f}" {counts}>\n'.encode()
        for test in suite.tests:
            inner = f"<system-out>{escape(_text(test.message))}</system-out>"
            if test.outcome:
                inner = f"<{test.outcome} message={_value(test.message)} />"
            names = f"classname={own} name={_value(test.name)}"
            yield f"    <testcase {names}>{inner}</testcase>\n".encode()
        yield b"  </testsuite>\n"
    yield b"</testsuites>\n"


def write_eval(
    file: "Destination", evaluation: "Evaluation", scores: "Sequence[EvalScore]"
) -> None:
    """Write a suite for each pair, with a test for each case."""

    def tests(at: int) -> Iterator[Test]:
        for index, number in enumerate(evaluation.cases.numbers):
            failures = evaluation.pairs[at].result_of(index).failures
            yield Test(f"row {number}", "failure" if failures else "", "\n".join(failures))

    suites = [
        Suite(
            f"{score.recipe} on {score.target}",
            score.answers_bill.latency_ms / 1000,
            (score.cases, score.cases - score.passed, 0),
            tests(at),
        )
        for at, score in enumerate(scores)
    ]
    file.draft.writelines(document("relay eval", suites))
    file.commit()


def _counts(counts: Sequence[int]) -> str:
    return 'tests="{}" failures="{}" skipped="{}"'.format(*counts)


def _value(text: str) -> str:
    return quoteattr(_text(text))


def _text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(shareable(text)))
