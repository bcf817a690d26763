"""Making one answer of the parts' answers. The texts here are part of recorded digests."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

from relaycli.core.errors import IncompleteAnswerError
from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.schemas.answer import AnswerSchema
from relaycli.core.schemas.merging import Merger
from relaycli.core.tokens import likely_tokens
from relaycli.core.types import JsonSchema
from relaycli.engine.job import OpenJob, Prompt
from relaycli.engine.results import SendResult
from relaycli.files.documents.parts import Document, Page, Size, Span
from relaycli.runs.open_model import OpenModel
from relaycli.runs.tasks.split.cutting import Cutter, OverlapCutter, Question
from relaycli.runs.tasks.split.overlap import Overlaps
from relaycli.runs.tasks.split.quotes import QuoteFields
from relaycli.runs.tasks.split.reading import Part, PartRunner, RowState

_INPUT_PLACEHOLDER = "[the long text]"
_MERGE = (
    "{answers}\n\n---\nAbove are answers to the task below, each for one part of a long text, in "
    "order. Make one answer of them, as if the task had been done on the whole text. Add nothing "
    "that they do not say, and do not mention the parts.\n\nThe task:\n{task}"
)
_SETTLE = (
    "\n\n---\nEach answer covers only its own part, and null means that the part is silent. Add up "
    "what is a sum or a count over the whole text, even where parts give equal numbers. Never mix "
    "facts about different things in one object. Where all parts are silent, answer as for a text "
    "that does not say it."
)
# A round that leaves more than this would never come to an end.
_MAX_SHARE_LEFT = 0.9


class Combiner:
    """Combines the parts that `cutter` made. `checked` adds the check of quotes to a schema."""

    def __init__(
        self,
        model: OpenModel,
        cutter: Cutter,
        row: RowState,
        checked: Callable[[OpenJob], AnswerSchema | None],
    ) -> None:
        self._model, self._cutter, self._row, self._checked = model, cutter, row, checked

    def joined(self, parts: Sequence[Part]) -> str:
        """Put the texts in order, with the kind of break that the input has between them."""
        text, pieces = self._cutter.document.text, [parts[0].result.text.strip()]
        for earlier, later in pairwise(parts):
            before = text[max(earlier.span.end - 8, 0) : earlier.span.end]
            breaks = before[len(before.rstrip()) :].count("\n")
            pieces += ["\n" * min(breaks, 2) or " ", later.result.text.strip()]
        return "".join(pieces)

    async def merged_text(self, parts: Sequence[Part]) -> str:
        """Have the model make one text."""
        return (await self._merge([part.result.text for part in parts], None)).text

    async def merged_value(
        self, parts: Sequence[Part], schema: JsonSchema, quotes: QuoteFields
    ) -> Any:
        """Join the lists, less their repeats, and have the model settle all other fields."""
        cutter, values = self._cutter, [part.result.output for part in parts]
        for part, value in zip(parts, values, strict=True):
            quotes.locate(value, cutter.document, cutter.shown(part.span))
        merger = Merger(schema, values)
        overlaps = Overlaps(cutter, [part.span for part in parts], values, self._ask_about_overlaps)
        await overlaps.drop_repeats(merger.list_paths)
        fields = merger.unanimous()
        if fields is None:
            fields = await self._settle(values, merger)
            # Only now is it known which numbers add up, and so have counted an overlap twice.
            net_values = await overlaps.net_values(merger.fields_in(fields))
            if net_values != values:
                fields = await self._settle(net_values, merger)
        return merger.value(fields)

    async def _settle(self, values: Sequence[object], merger: Merger) -> JsonObject:
        result = await self._merge(list(map(json_text, values)), merger.question())
        return cast("JsonObject", result.output)

    async def _ask_about_overlaps(self, spans: Sequence[Span]) -> list[object]:
        cutter = OverlapCutter(self._cutter.question, self._cutter.document, self._model)
        runner = PartRunner(
            self._model, cutter, self._row, lambda job, _: job.options.schema, may_split=False
        )
        return [part.result.output for part in await runner.each_of(spans)]

    async def by_recipe(self, parts: Sequence[Part], model: OpenModel) -> SendResult:
        """Give the answers to another recipe, as its input."""
        job = model.job
        question = Question(job, lambda text, _: job.recipe.render({"input": text}))
        return await self._reduce([part.result.text for part in parts], model, question)

    async def _merge(self, answers: list[str], schema: JsonSchema | None) -> SendResult:
        asked = self._cutter.question
        task = asked.render(_INPUT_PLACEHOLDER, ())
        options = replace(asked.job.options, schema=schema, tools=())
        job = asked.job._replace(options=options, earlier_turns=())

        def render(text: str, _files: object) -> Prompt:
            request = _MERGE.format(answers=text, task=task.text)
            return Prompt(task.system, request if schema is None else request + _SETTLE)

        return await self._reduce(answers, self._model, Question(job, render))

    async def _reduce(self, answers: list[str], model: OpenModel, question: Question) -> SendResult:
        """Ask about as many answers at a time as fit, in rounds, until all fit in one call."""
        size, before = self._cutter.question.size, 0

        def checked(job: OpenJob, _spans: Sequence[Span]) -> AnswerSchema | None:
            return self._checked(job)

        while True:
            document = Document([Page(f"{answer.strip()}\n\n") for answer in answers])
            tokens = document.tokens(document.whole)
            if size and not size.is_pages:  # Two at a time always fit, so the rounds do end.
                pair = 2 * max(likely_tokens(page.text) for page in document.pages)
                question = question._replace(size=Size(max(size.amount, pair)))
            elif before and tokens > before * _MAX_SHARE_LEFT:
                raise IncompleteAnswerError(
                    "The parts' answers do not fit one call, and combining makes them no shorter. "
                    "Ask for shorter ones, or give the recipe `combine: join`"
                )
            cutter = Cutter(question, document, model)
            parts = await PartRunner(model, cutter, self._row, checked, splits_on_cut=False).parts()
            if len(parts) == 1:
                return parts[0].result
            if len(parts) >= len(answers):
                size, question = None, question._replace(size=None)
            answers, before = [part.result.text for part in parts], tokens
