"""The task of a recipe with `split` or `quotes`."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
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
from relaycli.core.events import Progress
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, json_text, parse_json
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.plumbing.text import counted
from relaycli.core.plumbing.threads import in_daemon_thread
from relaycli.core.runtime import CancelToken
from relaycli.core.schemas.answer import AnswerSchema, CheckedSchema, json_schema_of, validated
from relaycli.core.types import JsonSchema
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.job import Job, OpenJob, Prompt
from relaycli.engine.results import SendResult, joined_result
from relaycli.engine.windows import advise_splitting
from relaycli.files.documents.parts import PAGE_LABEL, Document, Size, Span
from relaycli.runs.budget import Budget
from relaycli.runs.map import Map
from relaycli.runs.row_cache import RowCache
from relaycli.runs.tasks.prompt import PromptTask
from relaycli.runs.tasks.split.combining import Combiner
from relaycli.runs.tasks.split.cutting import Cutter, Question
from relaycli.runs.tasks.split.preview import SplitPreview, preview_window
from relaycli.runs.tasks.split.quotes import LINE, PAGE, QuoteFields
from relaycli.runs.tasks.split.reading import Part, PartRunner, RowState, SharedModel
from relaycli.runs.tasks.split.source import Source
from relaycli.runs.tasks.task import OpenTask, RowValues, Statement, Tally, Task

# For a size in pages, where an input has none.
_TOKENS_PER_PAGE = 700


class SplitTask(Task[RowValues]):
    """Sends a long input in parts, combines their answers, and checks the quotes in them.

    `combiner` is the job of the recipe that `combine` names, if it names one.
    """

    def __init__(self, job: Job, combiner: Job | None = None) -> None:
        settings, own = job.recipe.settings, job.json_schema
        if settings.split and settings.combine == "join" and own is not None:
            raise UsageError(
                f"'{job.recipe.name}' joins texts, so it can be split only with no schema"
            )
        self.job, self._prompts = job, PromptTask(job)
        self.always_combines = bool(combiner and combiner.json_schema not in (None, own))
        """Whether the answer has another schema than the parts have."""
        if combiner and not self.always_combines:
            combiner = combiner._replace(
                options=replace(combiner.options, schema=job.options.schema)
            )
        self._combiner = combiner and PromptTask(combiner)
        self.schema = (combiner or job).options.schema
        self.quotes = QuoteFields(settings.quotes, (combiner or job).json_schema)
        self.json_schema = self.quotes.schema_with([PAGE, LINE])
        like = self._prompts
        self.name, self.target, self.variables = like.name, like.target, like.variables
        self.checks, self.setting, self.concurrency = like.checks, like.setting, like.concurrency

    def require_support(self, budget: Budget, *, provider_batch: bool) -> None:
        for task in filter(None, [self._prompts, self._combiner]):
            task.require_support(budget, provider_batch=provider_batch)
            if provider_batch and task.target != self.target:
                raise UsageError(advised(Advice.PROVIDER_BATCH, " takes one model for all calls"))

    def bind(self, values: JsonObject, *files: FilePart) -> RowValues:
        return RowValues(self._prompts.bind(values, *files), values, files)

    def statement(self, given: RowValues) -> Statement:
        return self._prompts.statement(cast("Prompt", given.key))

    def table_schema(self, inputs: Iterable[RowValues]) -> JsonSchema | None:
        if not self.quotes:
            return self.json_schema
        suffixes = set()
        for given in inputs:
            source = Source.of(self.job.recipe, given)
            if source.files or PAGE_LABEL.search(source.text):
                suffixes.add(PAGE)
            if source.text and not PAGE_LABEL.match(source.text):
                suffixes.add(LINE)
        return self.quotes.schema_with(sorted(suffixes, reverse=True))

    def cutter(
        self, job: OpenJob, given: RowValues, document: Document, plans: RowCache | None
    ) -> Cutter:
        """Set up the cutting of a row's input."""
        settings = job.recipe.settings
        given_size = part_size(settings.split or "auto")
        size = Size(*given_size) if given_size else None
        if size and size.is_pages and not any(page.number for page in document.pages):
            size = Size(size.amount * _TOKENS_PER_PAGE)
        question = Question(
            job,
            Source.of(job.recipe, given).render,
            size,
            overlaps=settings.combine != "join",
            rewrites=settings.combine == "join",
        )
        return Cutter(question, document, plans, cast("Prompt", given.key))

    def read(self, given: RowValues) -> Document:
        """Read a row's input. Raises `UsageError`, also if its quotes could not be checked."""
        document = Source.of(self.job.recipe, given).document(self.job)
        has_text = not all(page.is_scan for page in document.pages)
        if self.quotes and not (has_text or self.job.options.allow_partial):
            cause = "The input is a scan or an image" if document.pages else "The row has no input"
            cause += ", so there is no text to check quotes against. "
            raise UsageError(advised(cause, Advice.ALLOW_PARTIAL, " takes them unchecked."))
        return document

    @asynccontextmanager
    async def open(
        self, rows: Map, source: Path | None, *, keeps_shortfalls: bool
    ) -> AsyncIterator["_OpenSplitTask"]:
        async with AsyncExitStack() as stack:
            models = []
            for task in filter(None, [self._prompts, self._combiner]):
                opening = task.open(rows, source, keeps_shortfalls=keeps_shortfalls)
                models.append(
                    SharedModel(await stack.enter_async_context(opening), task.concurrency)
                )
            yield _OpenSplitTask(self, rows, models)

    @asynccontextmanager
    async def preview(
        self, source: Path | None, kept_in: CassetteChoice | None, *, provider_batch: bool
    ) -> AsyncIterator[SplitPreview]:
        async with self._prompts.preview(source, kept_in, provider_batch=provider_batch) as prompts:

            def cutter_for(given: RowValues) -> Cutter:
                return self.cutter(prompts.job, given, self.read(given), prompts.cache)

            yield SplitPreview(prompts, cutter_for, await preview_window(prompts.job))


class _OpenSplitTask(OpenTask[RowValues]):
    def __init__(self, task: SplitTask, rows: Map, models: list[SharedModel]) -> None:
        self._task, self._map, self._models = task, rows, models
        self._progress: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()

    def prepare(self, rows: Callable[[], Iterable[tuple[RowValues, int]]], *, fresh: bool) -> None:
        self.expect_inputs(sum(1 for _ in rows()), fresh=fresh)

    def expect_inputs(self, count: int, *, fresh: bool) -> None:
        for model in self._models:
            model.task.expect_inputs(count, fresh=fresh)

    def warnings(self, rows: Iterable[tuple[RowValues, int]]) -> Iterator[str]:
        return self._models[0].task.warnings((cast("Prompt", row.key), n) for row, n in rows)

    def summary(self) -> Iterator[Tally]:
        if inputs := self._totals["inputs"]:
            parts = counted(self._totals["parts"], "part")
            yield Tally(f"{counted(inputs, 'input')} went in {parts}")

    async def run(self, given: RowValues, occurrence: int, stop: CancelToken) -> SendResult:
        task, model, row = self._task, self._models[0], RowState(occurrence, stop, [], self._count)
        try:
            if given.files:  # Reading them takes a while.
                document = await in_daemon_thread(lambda: task.read(given))
            else:
                document = task.read(given)
        except UsageError as error:
            kind = IncompleteAnswerError if task.quotes else UnsendableFileError
            raise kind(error.message) from None
        if not document.pages:  # All of the prompt is fixed.
            return await model.task.run(cast("Prompt", given.key), occurrence, stop)
        cutter = task.cutter(model.task.job, given, document, model.task.plans)

        def checked(job: OpenJob, span: Span) -> AnswerSchema | None:
            schema = job.options.schema
            is_for_notes = task.always_combines and job.recipe is model.task.job.recipe
            if schema is None or not task.quotes or is_for_notes:
                return schema
            if all(page.is_scan for page in document.pages_in(span)) and job.options.allow_partial:
                return json_schema_of(schema)  # No repair could help.
            return CheckedSchema(json_schema_of(schema), task.quotes.checker(document, span))

        may_split = bool(task.job.recipe.settings.split)
        try:
            parts = await PartRunner(model, cutter, row, checked, may_split=may_split).parts()
            combiner = Combiner(
                model,
                cutter,
                row._replace(on_progress=ignore),
                lambda job: checked(job, document.whole),
            )
            result = await self._combined(parts, combiner, document)
        except ModelInvocationError as error:
            if not isinstance(error, DeferredError):
                paid = (reply for turn in row.turns for reply in turn.replies)
                error.replies = list({id(r): r for r in (*paid, *error.replies)}.values())
            if not may_split:
                advise_splitting(error)
            raise
        if len(parts) > 1 and not self._map.is_looking_ahead:
            self._totals.update(inputs=1, parts=len(parts))
        return joined_result(row.turns, *result) if isinstance(result, tuple) else result

    async def _combined(
        self, parts: list[Part], combiner: Combiner, document: Document
    ) -> SendResult | tuple[str, Any]:
        """Return the only part's result if that will do, or else the text and the value."""
        task, only = self._task, parts[0].result
        if len(parts) == 1 and not task.always_combines:
            return self._finished(only.output_json, document) if task.quotes else only
        if len(self._models) > 1:
            result = await combiner.by_recipe(parts, self._models[1])
            if task.schema is None:
                return result.text, None
            return self._finished(result.output_json, document)
        if task.schema is not None:
            value = await combiner.merged_value(parts, json_schema_of(task.schema), task.quotes)
            return self._finished(value, document)
        is_joined = task.job.recipe.settings.combine == "join"
        return combiner.joined(parts) if is_joined else await combiner.merged_text(parts), None

    def _finished(self, value: object, document: Document) -> tuple[str, Any]:
        """Validate the combined value, and add the pages or lines of its quotes."""
        task = self._task
        assert task.schema is not None
        if (answer := validated(parse_json(json_text(value)), task.schema)).faults:
            faults = "; ".join(answer.faults)
            raise IncompleteAnswerError(f"Together, the parts do not fit the schema: {faults}")
        if not task.quotes:
            return answer.text, answer.value
        if lost := task.quotes.add_places(value, document):
            message = f"Not found in the input: the quote at {', '.join(lost[:5])}"
            if not task.job.options.allow_partial:
                raise IncompleteAnswerError(message)
            self._map.events.notice(f"QUOTE_UNCHECKED: {message}. It is kept, with no place.")
        text = json_text(value)
        if isinstance(task.schema, type):
            # A class may have the page and line as fields, or forbid them.
            with suppress(ValidationError):
                return text, task.schema.model_validate_json(text)
            return text, answer.value
        return text, parse_json(text)

    def _count(self, answered: int, found: int) -> None:
        self._progress.update(answered=answered, found=found)
        if self._task.job.recipe.settings.split and not self._map.runs_items_again:
            done, total = self._progress["answered"], self._progress["found"]
            self._map.events.emit(Progress(f"{done:,} of {counted(total, 'part')}"))
