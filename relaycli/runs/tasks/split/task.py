"""The task of a recipe with `split` or `quotes`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from pydantic import ValidationError

from relaycli.config.recipes import part_size
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import (
    DeferredError,
    IncompleteAnswerError,
    ModelInvocationError,
    UnsendableFileError,
    UsageError,
)
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, json_text, parse_json
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.plumbing.text import counted
from relaycli.core.schemas.answer import AnswerSchema, CheckedSchema, json_schema_of, validated
from relaycli.core.system.threads import in_daemon_thread
from relaycli.core.types import JsonSchema
from relaycli.engine.job import Job, OpenJob, Prompt
from relaycli.engine.results import SendResult, add_replies, joined_result
from relaycli.engine.windows import advise_splitting
from relaycli.files.documents.parts import PAGE_LABEL, Document, Size, Span
from relaycli.runs.ask import Ask
from relaycli.runs.checks.verdicts import Statement
from relaycli.runs.open_model import OpenModel
from relaycli.runs.tasks.prompt import statement_of
from relaycli.runs.tasks.split.combining import Combiner
from relaycli.runs.tasks.split.cutting import Cutter, Question
from relaycli.runs.tasks.split.quotes import LINE, PAGE, QuoteFields
from relaycli.runs.tasks.split.reading import Part, PartRunner, RowState
from relaycli.runs.tasks.split.source import Splittable
from relaycli.runs.tasks.task import RowValues, Task

# For a size in pages, where an input has none.
_TOKENS_PER_PAGE = 700
_EARLIER_ANSWER_TO_PARTS = "This text was read once before, in parts, and an answer made of them."


class SplitTask(Task[RowValues]):
    """Sends a long input in parts, combines their answers, and checks the quotes in them.

    `combiner` is the job of the recipe that `combine` names, if it names one.
    """

    def __init__(self, job: Job, combiner: Job | None = None) -> None:
        super().__init__(job)
        settings, own = job.recipe.settings, job.json_schema
        if settings.split and settings.combine == "join" and own is not None:
            raise UsageError(
                f"'{job.recipe.name}' joins texts, so it can be split only with no schema"
            )
        self.always_combines = bool(combiner and combiner.json_schema not in (None, own))
        """Whether the answer has another schema than the parts have."""
        if combiner and not self.always_combines:
            combiner = combiner._replace(
                options=replace(combiner.options, schema=job.options.schema)
            )
        self._combiner = combiner
        if combiner:
            self.jobs.append(combiner)
        self.schema = (combiner or job).options.schema
        self.quotes = QuoteFields(settings.quotes, (combiner or job).json_schema)
        self.json_schema = self.quotes.schema_with([PAGE, LINE])
        self._progress: Counter[str] = Counter()

    def bind(self, values: JsonObject, *files: FilePart) -> RowValues:
        return RowValues(self.job.recipe.render(values, *files), values, files)

    def statement(self, given: RowValues) -> Statement:
        return statement_of(cast("Prompt", given.key))

    def table_schema(self, inputs: Iterable[RowValues]) -> JsonSchema | None:
        if not self.quotes:
            return self.json_schema
        suffixes = set()
        for given in inputs:
            source = Splittable.of(self.job.recipe, given)
            if source.files or PAGE_LABEL.search(source.text):
                suffixes.add(PAGE)
            if source.text and not PAGE_LABEL.match(source.text):
                suffixes.add(LINE)
        return self.quotes.schema_with(sorted(suffixes, reverse=True))

    def _cutter(self, model: OpenModel, given: RowValues, document: Document, note: str) -> Cutter:
        job = model.job
        settings = job.recipe.settings
        given_size = part_size(settings.split or "auto")
        size = Size(*given_size) if given_size else None
        if size and size.is_pages and not any(page.number for page in document.pages):
            size = Size(size.amount * _TOKENS_PER_PAGE)
        source = Splittable.of(job.recipe, given)

        def render(text: str, files: Sequence[FilePart]) -> Prompt:
            return _with_note(source.render(text, files), note)

        whole = _with_note(cast("Prompt", given.key), note)
        return Cutter(Question(job, render, size, settings.combine), document, model, whole)

    def _read(self, given: RowValues) -> Document:
        """Read a row's input. Raises `UsageError`, also if its quotes could not be checked."""
        document = Splittable.of(self.job.recipe, given).document(self.job)
        has_text = not all(page.is_scan for page in document.pages)
        if self.quotes and not (has_text or self.job.options.allow_partial):
            cause = "The input is a scan or an image" if document.pages else "The row has no input"
            cause += ", so there is no text to check quotes against. "
            raise UsageError(advised(cause, Advice.ALLOW_PARTIAL, " takes them unchecked."))
        return document

    async def run(self, given: RowValues, ask: Ask) -> SendResult:
        return await self._answer(given, ask)

    async def correct(
        self, given: RowValues, ask: Ask, result: SendResult, objection: str
    ) -> SendResult:
        """Ask again with the objection. Only a part's reader can tell what it misread."""
        if ask.trace.parts > 1:
            note = f"{_EARLIER_ANSWER_TO_PARTS}\n{objection}"
        else:
            note = f"An earlier answer was:\n{result.text}\n\n{objection}"
        return await self._answer(given, ask, note)

    async def _answer(self, given: RowValues, ask: Ask, note: str = "") -> SendResult:
        model, document = ask.model(self.job), await self._document_of(given)
        if not document.pages:  # All of the prompt is fixed.
            return await ask(model.job, _with_note(cast("Prompt", given.key), note))
        cutter = self._cutter(model, given, document, note)
        checked = partial(self._checked, document)
        row = RowState(ask, [], partial(self._count, ask))
        may_split = bool(self.job.recipe.settings.split)
        try:
            parts = await PartRunner(model, cutter, row, checked, may_split=may_split).parts()
            ask.trace.parts = len(parts)
            combining = row._replace(on_progress=ignore, names_parts=False)
            combiner = Combiner(
                model, cutter, combining, lambda job: checked(job, [document.whole])
            )
            result = await self._combined(parts, combiner, document, ask)
        except DeferredError:
            raise
        except ModelInvocationError as error:
            add_replies(error, row.turns)
            if len(row.turns) == 1 and error.partial_output is None:
                error.partial_output = self._value_but_for_quotes(row.turns[0], document)
            if not may_split:
                advise_splitting(error)
            raise
        return joined_result(row.turns, *result) if isinstance(result, tuple) else result

    async def _document_of(self, given: RowValues) -> Document:
        try:
            if given.files:  # Reading them takes a while.
                return await in_daemon_thread(lambda: self._read(given))
            return self._read(given)
        except UsageError as error:
            kind = IncompleteAnswerError if self.quotes else UnsendableFileError
            raise kind(error.message) from None

    def _checked(
        self, document: Document, job: OpenJob, spans: Sequence[Span]
    ) -> AnswerSchema | None:
        """Return a job's schema, with the check of its quotes against these spans."""
        schema = job.options.schema
        is_for_notes = self.always_combines and job.recipe is self.job.recipe
        if schema is None or not self.quotes or is_for_notes:
            return schema
        is_scan = all(page.is_scan for page in document.pages_in(spans[-1]))
        if is_scan and job.options.allow_partial:
            return json_schema_of(schema)  # No repair could help.
        return CheckedSchema(json_schema_of(schema), self.quotes.checker(document, spans))

    def _value_but_for_quotes(self, turn: SendResult, document: Document) -> object:
        """Return an answer that failed only for its quotes, with the places of the true ones."""
        if not (self.quotes and self.schema and turn.shortfall):
            return None
        with suppress(ValueError):
            value = parse_json(turn.text)
            if not validated(value, json_schema_of(self.schema)).faults:
                self.quotes.add_places(value, document)
                return value
        return None

    async def _combined(
        self, parts: list[Part], combiner: Combiner, document: Document, ask: Ask
    ) -> SendResult | tuple[str, Any]:
        """Return the only part's result if that will do, or else the text and the value."""
        only = parts[0].result
        if len(parts) == 1 and not self.always_combines:
            return self._finished(only.output_json, document, ask) if self.quotes else only
        if self._combiner:
            result = await combiner.by_recipe(parts, ask.model(self._combiner))
            if self.schema is None:
                return result.text, None
            return self._finished(result.output_json, document, ask)
        if self.schema is not None:
            value = await combiner.merged_value(parts, json_schema_of(self.schema), self.quotes)
            return self._finished(value, document, ask)
        is_joined = self.job.recipe.settings.combine == "join"
        return combiner.joined(parts) if is_joined else await combiner.merged_text(parts), None

    def _finished(self, value: object, document: Document, ask: Ask) -> tuple[str, Any]:
        """Validate the combined value, and add the pages or lines of its quotes."""
        assert self.schema is not None
        answer = validated(parse_json(json_text(value)), self.schema)
        if answer.faults:
            faults = "; ".join(answer.faults)
            raise IncompleteAnswerError(f"Together, the parts do not match the schema: {faults}")
        if not self.quotes:
            return answer.text, answer.value
        if lost := self.quotes.add_places(value, document):
            message = f"Not found in the input: the quote at {', '.join(lost[:5])}"
            if not self.job.options.allow_partial:
                error = IncompleteAnswerError(message)
                error.partial_output = value
                raise error
            ask.asker.events.notice(f"QUOTE_UNCHECKED: {message}. It is kept, with no place.")
        text = json_text(value)
        if isinstance(self.schema, type):
            # A class may have the page and line as fields, or forbid them.
            with suppress(ValidationError):
                return text, self.schema.model_validate_json(text)
            return text, answer.value
        return text, parse_json(text)

    def _count(self, ask: Ask, answered: int, found: int) -> None:
        self._progress.update(answered=answered, found=found)
        if self.job.recipe.settings.split:
            done, total = self._progress["answered"], self._progress["found"]
            ask.asker.show_progress(f"{done:,} of {counted(total, 'part')}")


def _with_note(prompt: Prompt, note: str) -> Prompt:
    return prompt._replace(text=f"{prompt.text}\n\n---\n{note}") if note else prompt
