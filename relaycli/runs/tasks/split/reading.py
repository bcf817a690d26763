"""Putting a question to each part of a document, and cutting again what proves too long."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import anyio

from relaycli.core.advice import advised
from relaycli.core.errors import (
    DeferredError,
    IncompleteAnswerError,
    ModelInvocationError,
    UsageError,
)
from relaycli.core.plumbing.tasks import ungrouped
from relaycli.core.schemas.answer import AnswerSchema
from relaycli.core.stop_reasons import stop_kind
from relaycli.engine.job import OpenJob
from relaycli.engine.results import SendResult
from relaycli.engine.windows import is_too_long, window_named_in
from relaycli.files.documents.parts import Span
from relaycli.models.layers.failures import is_fatal
from relaycli.runs.ask import Ask
from relaycli.runs.open_model import OpenModel
from relaycli.runs.tasks.split.cutting import MIN_PART_TOKENS, Cutter, power_of_two_below
from relaycli.runs.trace import InputPart
from relaycli.store.records import SplitPlan


class Part(NamedTuple):
    """A span with its answer."""

    span: Span
    result: SendResult


class RowState(NamedTuple):
    """What all calls for one row share."""

    ask: Ask
    turns: list[SendResult]
    """All that were taken, also those whose answers were cut or did not fit."""
    on_progress: Callable[[int, int], object]
    """Gets how many more parts are answered, and how many more there are."""
    names_parts: bool = True
    """Off while answers are combined, since those calls are about no part of the input."""


class PartRunner:
    """Asks about a document's parts concurrently. If one fails, the others are still answered.

    `checked` adds the check of its quotes to a part's schema. With `may_split` off, the whole is
    one part whatever comes of it. `splits_on_cut` cuts a part again if its answer is too long.
    """

    def __init__(
        self,
        model: OpenModel,
        cutter: Cutter,
        row: RowState,
        checked: Callable[[OpenJob, Sequence[Span]], AnswerSchema | None],
        *,
        may_split: bool = True,
        splits_on_cut: bool = True,
    ) -> None:
        self._model, self._cutter, self._row = model, cutter, row
        self._checked = checked
        self._may_split, self._splits_on_cut = may_split, may_split and splits_on_cut
        self._in_flight = 0
        self._fatal_error: ModelInvocationError | None = None
        """A failure that every other part would meet too."""

    async def parts(self) -> list[Part]:
        """Return the parts in order. There is one if the document fits."""
        cutter, whole = self._cutter, self._cutter.document.whole
        self._row.on_progress(0, 1)
        if not self._may_split:
            return await self._ask(whole)
        spans, is_replay = cutter.planned(whole), self._model.is_replay
        if len(spans) == 1 and not is_replay and cutter.needs_window(self._row.ask.occurrence):
            window = await self._model.window(cutter.document.tokens(whole))
            spans = self._cut(whole, cutter.size_within(window, whole))
        return await (self._read_all(spans) if len(spans) > 1 else self._ask(whole))

    async def each_of(self, spans: Sequence[Span]) -> list[Part]:
        """Ask about just these spans."""
        return await self._read_all(spans)

    async def _read(self, span: Span) -> list[Part]:
        spans = self._cutter.planned(span) if self._may_split else [span]
        return await (self._read_all(spans) if len(spans) > 1 else self._ask(span))

    async def _ask(self, span: Span) -> list[Part]:
        tokens = self._cutter.document.tokens(span)
        try:
            result = await self._take_turn(span)
        except ModelInvocationError as error:
            if is_fatal(error, any_answered=True) and error.code != "ABORTED":
                self._give_up(error)
            if not (self._may_split and is_too_long(error)):
                raise self._with_location(span, error) from None
            window = self._model.learnt_window = window_named_in(error) or self._model.learnt_window
            size = self._cutter.size_within(window, span) or power_of_two_below(tokens)
            spans = self._cut(span, size)
            if len(spans) == 1:
                raise self._with_location(span, error) from None
            return await self._read_all(spans)
        self._row.turns.append(result)
        is_cut = stop_kind(result.steps[-1].reply.stop_reason) == "limit"
        if (
            is_cut
            and self._splits_on_cut
            and len(spans := self._cut(span, power_of_two_below(tokens))) > 1
        ):
            return await self._read_all(spans, one_first=True)
        try:
            result.raise_for_shortfall()
        except ModelInvocationError as error:
            if is_cut:
                self._give_up(error)
            raise self._with_location(span, error) from None
        self._row.on_progress(1, 0)
        return [Part(span, result)]

    def _give_up(self, error: ModelInvocationError) -> None:
        """Skip the other parts, unless their replies may be paid for and only need taking."""
        if not self._row.ask.asker.sends_in_rounds:
            self._fatal_error = self._fatal_error or error

    async def _take_turn(self, span: Span) -> SendResult:
        async with self._slot():
            if self._fatal_error:
                raise _SkippedError
            try:
                job, prompt = self._cutter.request(span)
            except UsageError as error:
                raise ModelInvocationError("INVALID_REQUEST", error.message) from None
            job = job.with_schema(self._checked(job, self._cutter.shown(span)))
            return await self._row.ask(job, prompt, self._named(span))

    def _named(self, span: Span) -> InputPart | None:
        document = self._cutter.document
        if span == document.whole or not self._row.names_parts:
            return None
        return InputPart(span.start, partial(document.describe, span), document.tokens(span))

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        """Take a shared slot. A row's first call needs none, so other rows cannot starve it."""
        self._in_flight += 1
        try:
            async with self._model.slots if self._in_flight > 1 else nullcontext():
                yield
        finally:
            self._in_flight -= 1

    def _cut(self, span: Span, size: int | None) -> list[Span]:
        if size is None or size < MIN_PART_TOKENS:
            return [span]
        spans = self._cutter.cut(span, size)
        if len(spans) > 1:
            self._model.keep_plan(SplitPlan, self._cutter.plan_key(span), tokens=size)
        return spans

    async def _read_all(self, spans: Sequence[Span], *, one_first: bool = False) -> list[Part]:
        """Ask about all spans. `one_first` tries one alone, in case every answer is cut off."""
        self._row.on_progress(0, len(spans) - 1)
        self._model.expect_several()
        parts: dict[Span, list[Part]] = {}
        errors: dict[Span, ModelInvocationError] = {}

        async def read(span: Span) -> None:
            try:
                parts[span] = await self._read(span)
            except ModelInvocationError as error:
                errors[span] = error

        if one_first:
            await read(spans[0])
            if isinstance(errors.get(spans[0]), IncompleteAnswerError):
                raise errors[spans[0]]
        with ungrouped():
            async with anyio.create_task_group() as group:
                for span in spans[1:] if one_first else spans:
                    group.start_soon(read, span)
        if errors:
            raise min((errors[span] for span in sorted(errors)), key=_precedence)
        return [part for span in spans for part in parts[span]]

    def _with_location(self, span: Span, error: ModelInvocationError) -> ModelInvocationError:
        document = self._cutter.document
        if span != document.whole and self._row.names_parts and error.code != "ABORTED":
            error.message = advised(f"In {document.describe(span)}: ", error.message)
        return error


class _SkippedError(ModelInvocationError):
    def __init__(self) -> None:
        super().__init__("ABORTED", "Another part has failed")


def _precedence(error: ModelInvocationError) -> tuple[bool, bool, bool, bool]:
    """Sort key for the error to raise: a deferral to a batch first, then the worst failure."""
    is_deferred, is_stopped = isinstance(error, DeferredError), error.code == "ABORTED"
    is_own = not is_fatal(error, any_answered=True)
    return not is_deferred, isinstance(error, _SkippedError), is_stopped, is_own
