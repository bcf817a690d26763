"""Putting recorded requests to another model. No tool runs: each request holds its history."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import anyio

from relaycli.analysis.agreement import Verdict, answer_text, verdict
from relaycli.batch.run import dooms_the_rest
from relaycli.cassette.diff import Segment, word_diff
from relaycli.cassette.file import Line
from relaycli.cassette.records import recorded_result
from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.engine.runner import Runner
from relaycli.plumbing.tasks import map_in_order

_Answer = ModelInvocationResult | ModelInvocationError


@dataclass(frozen=True, slots=True)
class Comparison:
    path: Path
    line: Line
    request: ModelInvocationRequest
    old: ModelInvocationResult
    new: _Answer

    @classmethod
    def of(cls, path: Path, line: Line, new: _Answer) -> "Comparison":
        request = ModelInvocationRequest.model_validate(line.data["request"])
        return cls(path, line, request, recorded_result(line), new)

    @property
    def verdict(self) -> Verdict:
        if isinstance(self.new, ModelInvocationError):
            return "failed"
        return verdict(self.request, self.old, self.new)

    @property
    def prompt(self) -> str:
        asked = (m.text for m in reversed(self.request.messages) if m.role == "user" and m.text)
        return next(asked, "")

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line.number}"

    @property
    def sides(self) -> tuple[list[Segment], list[Segment]]:
        """The two answers, each with the words marked that the other lacks."""
        old = answer_text(self.request, self.old)
        if isinstance(self.new, ModelInvocationError):
            return [Segment("same", old)], [Segment("removed", f"{self.new.code}: {self.new}")]
        segments = word_diff(old, answer_text(self.request, self.new))
        return (
            [segment for segment in segments if segment.change != "added"],
            [segment for segment in segments if segment.change != "removed"],
        )


async def compare_against(
    runner: Runner,
    target: str,
    lines: Iterable[tuple[Path, Line]],
    options: ModelInvocationOptions,
    emit: Callable[[Comparison], Awaitable[object]],
) -> ModelInvocationError | None:
    """Compare each invocation, in order. Gives the error that stopped the run early, if one did."""
    # A request that was recorded several times over is paid for once.
    answers: dict[tuple[str, int], _Answer] = {}
    turns: defaultdict[tuple[str, int], anyio.Lock] = defaultdict(anyio.Lock)
    doomed_by: ModelInvocationError | None = None
    any_answered = False

    async def ask(line: Line, occurrence: int) -> _Answer:
        nonlocal doomed_by, any_answered
        request = ModelInvocationRequest.model_validate(line.data["request"])
        try:
            new = await runner.runtime(target).invoke(
                request, replace(options, occurrence=occurrence)
            )
        except ModelInvocationError as error:
            if dooms_the_rest(error, any_answered=any_answered):
                doomed_by = error
            return error
        any_answered = True
        return new

    async def compare(recorded: tuple[Path, Line]) -> Comparison:
        path, line = recorded
        key = line.data["requestDigest"], line.relay.get("occurrence", 0)
        async with turns[key]:
            if key not in answers:
                answers[key] = await ask(line, key[1])
        return Comparison.of(path, line, answers[key])

    allowed = takewhile(lambda _: doomed_by is None, lines)
    await map_in_order(compare, allowed, emit, runner.concurrency(target))
    return doomed_by
