"""JUnit XML."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple
from xml.sax.saxutils import escape, quoteattr

from relaycli.core.plumbing.text import printable
from relaycli.store.masks.secret_shapes import shareable

if TYPE_CHECKING:
    from relaycli.evals.evaluation import Evaluation
    from relaycli.evals.pair import Pair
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

    def tests(pair: "Pair") -> Iterator[Test]:
        for index in evaluation.indexes:
            name = f"row {evaluation.cases.numbers[index]}"
            failures = pair.result_of(index).failures
            if failures:
                yield Test(name, "failure", "\n".join(failures))
            elif pair.is_checked:
                yield Test(name, "", "")
            else:
                yield Test(name, "skipped", "There is nothing to check")

    suites = []
    for pair, score in zip(evaluation.pairs, scores, strict=True):
        skipped = 0 if score.is_checked else score.passed
        counts = score.cases, score.cases - score.passed, skipped
        suites.append(Suite(pair.title, score.answers_bill.latency_ms / 1000, counts, tests(pair)))
    file.draft.writelines(document("relay eval", suites))
    file.commit()


def _counts(counts: Sequence[int]) -> str:
    return 'tests="{}" failures="{}" skipped="{}"'.format(*counts)


def _value(text: str) -> str:
    return quoteattr(_text(text))


def _text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(shareable(text)))
