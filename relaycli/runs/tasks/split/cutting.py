"""Deciding whether a piece of an input is sent whole, and else to what size it is cut."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from relaycli.core.digest import invocation_digest
from relaycli.core.file_part import FilePart
from relaycli.core.schemas.answer import json_schema_of
from relaycli.core.schemas.parts import part_schema
from relaycli.core.tokens import request_tokens
from relaycli.core.types import JsonSchema
from relaycli.engine.job import OpenJob, Prompt
from relaycli.files.documents.excerpts import excerpt
from relaycli.files.documents.parts import Document, Size, Span
from relaycli.models.backends.cut_prompts import find_prompt_cut
from relaycli.runs.open_model import OpenModel
from relaycli.store.records import SplitPlan

MIN_PART_TOKENS = 100
_MAX_ANSWER_TOKENS = 4096
# Tokens are only estimated, and overlap is added to a part.
_MARGIN = 0.8
# A translation can take this many times the tokens of its source.
_GROWTH = 1.6
# It is part of recorded digests. It has no number, so that a part's request outlives an edit.
_PART_NOTE = (
    "This is one part of a longer text, and the other parts are read separately. Give only what "
    "this part says, and null or an empty list for what it does not. Pass over a sentence of "
    "which it has only the end."
)


class Question(NamedTuple):
    """What is asked of an input, and so of each of its parts."""

    job: OpenJob
    render: Callable[[str, Sequence[FilePart]], Prompt]
    size: Size | None = None
    """`None` leaves it to the window."""
    combine: str | None = None
    """The recipe's setting. It is `None` for a question about the parts' answers."""

    @property
    def rewrites(self) -> bool:
        """Whether an answer is as long as its input, as a translation is."""
        return self.combine == "join"

    @property
    def finds_facts(self) -> bool:
        """Whether a part has to make sense alone. What is rewritten may not be sent twice."""
        return self.combine not in (None, "join")

    @property
    def overlaps(self) -> bool:
        """Whether parts share text. Only in values can relay tell what was counted twice."""
        return self.combine == "merge" and self.schema is not None

    @property
    def schema(self) -> JsonSchema | None:
        schema = self.job.options.schema
        return None if schema is None else json_schema_of(schema)


class Cutter:
    """Cuts one document for one question. `model` has the plans of earlier runs.

    A plan is stored for each piece that had to be cut, so that a later run or a replay cuts it
    alike, with no server to ask.
    """

    def __init__(
        self,
        question: Question,
        document: Document,
        model: OpenModel,
        whole: Prompt | None = None,
    ) -> None:
        self.question, self.document = question, document
        self._model, self._whole = model, whole
        schema = question.schema
        self._part_job = question.job.with_schema(None if schema is None else part_schema(schema))

    def extent(self, span: Span) -> Span:
        """Return the text that is sent for a span."""
        if self.question.overlaps:
            return self.document.with_overlap(span)
        if self.question.finds_facts:
            return self.document.with_whole_sentences(span)
        return span

    def header(self, span: Span) -> Span | None:
        """Return the table's header that is sent ahead of a span, if any."""
        return self.document.header_for(span.start) if self.question.finds_facts else None

    def shown(self, span: Span) -> list[Span]:
        """Return all that is sent for a span, in order."""
        return [each for each in (self.header(span), self.extent(span)) if each]

    def request(self, span: Span) -> tuple[OpenJob, Prompt]:
        """Return the job and the prompt for a span. It may take pages out of a PDF."""
        question = self.question
        if span == self.document.whole:
            return question.job, self._whole or question.render(self.document.text.strip(), ())
        if self._model.is_replay and question.finds_facts and not question.overlaps:
            # Recordings of earlier releases have an overlap here too.
            end = self.document.with_overlap(span).end
            overlapping = self._about_part(*excerpt(self.document, span, end))
            if self._model.kept_reply(*overlapping, 0):
                return overlapping
        start, end = self.extent(span)
        text, files = excerpt(self.document, Span(start, span.end), end, self.header(span))
        if start > span.start:  # The page's label has gone with the part before.
            text = f"[Page {self.document.pages_in(span)[0].number}]\n{text}"
        return self._about_part(text, files)

    def _about_part(self, text: str, files: Sequence[FilePart]) -> tuple[OpenJob, Prompt]:
        question = self.question
        prompt = question.render(text, files)
        if question.job.options.schema is not None:
            own = prompt.system or question.job.options.system_prompt
            prompt = prompt._replace(system="\n\n".join(filter(None, [own, _PART_NOTE])))
        return self._part_job, prompt

    def planned(self, span: Span) -> list[Span]:
        """Cut a span as the recipe says, or as it was cut before."""
        size, spans = self.question.size, [span]
        if size and span == self.document.whole:
            spans = list(self.document.split(span, size))
        if len(spans) == 1:
            plan = self._model.plan(SplitPlan, self.plan_key(span))
            if isinstance(plan, SplitPlan) and plan.tokens:
                return self.cut(span, plan.tokens)
        return spans

    def needs_window(self, occurrence: int) -> bool:
        """Whether the context window decides the cuts: no size is set, and no answer cached."""
        if self.question.size:
            return False
        if not self._model.follows_plans:
            return True
        job, prompt = self.request(self.document.whole)
        request, reply = job.first_request(prompt), self._model.kept_reply(job, prompt, occurrence)
        return not reply or reply.cut or find_prompt_cut(request, reply) is not None

    def size_within(self, window: int | None, span: Span) -> int | None:
        """Return the part size in tokens that fits the model, or `None` if the whole span does."""
        job = self.question.job
        profile = job.runner.lead_profile(job.options.profile)
        cap = job.options.max_output_tokens or profile.max_output_tokens
        limits = [cap / _GROWTH] if cap and self.question.rewrites else []
        if window:
            free = window - request_tokens(job.first_request(self.question.render(".", ())))
            room = min(cap, window // 2) if cap else min(window // 4, _MAX_ANSWER_TOKENS)
            limits.append(free / (1 + _GROWTH) if self.question.rewrites else free - room)
        if not limits or self.document.tokens(span) <= min(limits):
            return None
        return max(int(min(limits) * _MARGIN), MIN_PART_TOKENS)

    def cut(self, span: Span, tokens: int) -> list[Span]:
        return list(self.document.split(span, Size(tokens)))

    def plan_key(self, span: Span) -> str:
        """Digest a span's content and the templates, but not other values, which may be masked."""
        settings = self.question.job.recipe.settings
        files = {page.file.sha256: 0 for page in self.document.pages_in(span) if page.file}
        text = self.document.text[span.start : span.end]
        asked = [settings.prompt, settings.system, self.question.schema, self.question.finds_facts]
        return invocation_digest([*asked, text, [*files]])


class OverlapCutter(Cutter):
    """Asks about just the text with which a part begins, and which earlier parts have too."""

    def request(self, span: Span) -> tuple[OpenJob, Prompt]:
        return self._about_part(*excerpt(self.document, span, span.end, self.header(span)))


def power_of_two_below(tokens: int) -> int:
    """Return the power of two below a size. Sizes on a grid give the same cuts after an edit."""
    return 1 << max((tokens - 1).bit_length() - 1, 0)
