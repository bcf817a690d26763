"""A model in a dry run. It answers from the cache, and estimates what is not there."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import DeferredError, ModelInvocationError, UsageError
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.plumbing.text import counted
from relaycli.core.plumbing.urls import is_loopback_url
from relaycli.core.runtime import DEFAULT_OPTIONS, ModelInvocationOptions
from relaycli.core.schemas.answer import ANSWER_TOOL, AnswerSchema
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.engine.job import OpenJob, Prompt
from relaycli.engine.pricing import Bill
from relaycli.engine.requests import is_packed
from relaycli.engine.results import SendResult
from relaycli.engine.stack import backend_settings
from relaycli.engine.turn import Turn, TurnContext
from relaycli.engine.windows import known_window
from relaycli.runs.estimate import Estimate
from relaycli.runs.open_model import OpenModel, Sharing
from relaycli.runs.packing.pack import Pack, Savings, Terms, kind_of
from relaycli.runs.row_cache import RowCache
from relaycli.runs.row_key import RowKey
from relaycli.store.records import Plan

_UNKNOWN_WINDOW = (
    "The model's window is not known ahead, so a long input may go in more parts than are shown. "
    "Give its profile `context_window_tokens`."
)


class DryPacks:
    """Fills packs as a run would, and returns each once it is closed."""

    def __init__(self, terms: Terms, savings: Savings) -> None:
        self._terms, self._savings = terms, savings
        self._open: dict[str, Pack] = {}

    def add(self, request: ModelInvocationRequest) -> list[Pack]:
        kind, closed = kind_of(request, self._terms), []
        if kind in self._open and not self._open[kind].has_room_for(request):
            closed.append(self._open.pop(kind))
            self._savings.add(closed[0])
        if kind not in self._open:
            self._open[kind] = Pack(request, self._terms)
        self._open[kind].add(request)
        return closed

    def close(self) -> list[Pack]:
        closed, self._open = list(self._open.values()), {}
        for pack in closed:
            self._savings.add(pack)
        return closed


class DryModel(OpenModel):
    """Answers only from the cache, and estimates each call that is not there."""

    def __init__(
        self, job: OpenJob, cache: RowCache | None, sharing: Sharing, *, is_batched: bool
    ) -> None:
        super().__init__(job, cache, sharing, marks_prefix=not is_batched)
        self.has_unknown_calls = False
        """Whether a turn would go on after a tool, to calls that cannot be known ahead."""
        self._profile = job.runner.lead_profile(job.options.profile)
        self._estimate = Estimate(self._profile, batched=is_batched)
        self.packs: DryPacks | None = None
        self._put_off: set[int] = set()
        self._is_window_unknown = False

    @property
    def is_replay(self) -> bool:
        return False

    def keep_plan(self, kind: type[Plan], piece: str, **choice: object) -> None:
        pass

    def expect_several(self) -> None:
        pass  # The prefix is taken from the prompts that are seen.

    async def window(self, tokens: int) -> int | None:
        window = await super().window(tokens)
        self._is_window_unknown |= window is None and self._has_asked_for_window
        return window

    async def take_kept_turn(self, job: OpenJob, prompt: Prompt, occurrence: int) -> SendResult:
        """Take a turn on the replies that are kept. Raise `DeferredError` at one that is not."""
        key = self.key(job, prompt, occurrence)
        if self.marks_prefix:
            self.prefix.add(prompt)

        options, messages = job.conversation(prompt)
        kept = _KeptReplies(self, key, options.schema)
        context = TurnContext(kept, self._profile, None, job.runner.redactor)
        return await Turn(context, replace(options, on_notice=ignore), messages).run()

    def reply_to(
        self,
        key: RowKey,
        request: ModelInvocationRequest,
        options: ModelInvocationOptions,
        schema: AnswerSchema | None,
    ) -> ModelInvocationResult:
        """Return the kept reply to one of a turn's requests, or raise `DeferredError`."""
        reply = self.cache.kept_reply(key, request) if self.cache else None
        if reply is None or (options.accepts and not options.accepts(reply)):
            if hash(key) not in self._put_off:
                self._put_off.add(hash(key))
                self._put_off_call(request, schema)
            raise DeferredError
        if not self.packs:
            self._estimate.add_kept(reply)
        if any(call.name != ANSWER_TOOL for call in reply.tool_calls):
            self.has_unknown_calls = True
            raise DeferredError  # A dry run runs no tool.
        return reply

    def _put_off_call(self, request: ModelInvocationRequest, schema: AnswerSchema | None) -> None:
        if self.packs and is_packed(request):
            self._count_packs(self.packs.add(request))
        else:
            self._estimate.add(request, schema)

    def _count_packs(self, packs: Iterable[Pack]) -> None:
        for pack in packs:
            self._estimate.add(pack.request(), pack.schema)

    def bill(self) -> Bill:
        if self.packs:
            self._count_packs(self.packs.close())
        if self.prefix.rows:
            first = self.job.first_request(self.prefix.first)
            self._estimate.shared_tokens = self.prefix.tokens(first)
        return self._estimate.bill()

    def findings(self) -> Iterator[str]:
        too_long = self._estimate.too_long
        if hint := self.prefix.hint():
            yield hint
        if too_long and self.job.recipe.settings.split:
            yield f"{counted(too_long, 'part')} will not fit the window, and will be cut again."
        elif too_long:
            inputs = counted(too_long, "input")
            yield advised(f"{inputs} will not fit the model's window. ", Advice.SPLIT)
        if self._is_window_unknown and self.job.recipe.settings.split:
            yield _UNKNOWN_WINDOW

    async def _find_window(self) -> int | None:
        """Find the window as a run would, but ask no server beyond this machine."""
        if window := known_window(self._profile):
            return window
        with suppress(ModelInvocationError, UsageError):
            url = backend_settings(self._profile, self.job.runner.credentials).base_url
            if is_loopback_url(url or ""):
                return await super()._find_window()
        return None


class _KeptReplies:
    """Stands where a turn's stack would."""

    id = "dry-run"

    def __init__(self, model: DryModel, key: RowKey, schema: AnswerSchema | None) -> None:
        self._model, self._key, self._schema = model, key, schema

    def capabilities(self) -> ModelRuntimeCapabilities:
        return ModelRuntimeCapabilities.native(streaming=False)

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        return self._model.reply_to(self._key, request, options, self._schema)
