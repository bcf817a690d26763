"""The back end under test, as the probes see it."""

import re
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from relaycli.conformance import defects
from relaycli.conformance.findings import Finding
from relaycli.conformance.manner import PLAIN, Manner
from relaycli.conformance.witness import Call, Witness
from relaycli.core.errors import ModelInvocationError, RequestTimeoutError
from relaycli.core.media import FileKind
from relaycli.core.reasoning import split_reasoning
from relaycli.core.runtime import DEFAULT_OPTIONS, Clock, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    Sampling,
)
from relaycli.models.backends.adaptive import is_bad_generation
from relaycli.models.wire.errors import server_words

DEFAULT_LONG_PROMPT_TOKENS = 16_000

# llama.cpp refuses tools with a 500.
_NO_TOOLS = r"(?i)not support (tools|function)|tool.(choice|call|use|param)|tools|--jinja"
# In the words of Ollama and llama.cpp.
_UNPARSED_OUTPUT = r"error parsing tool call|Failed to parse (input|tool call)"


class UnusableReplyError(Exception):
    """A reply has a defect that leaves a probe nothing to judge. The witness has the finding."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """A back end as the probes see it."""

    runtime: ModelRuntime
    emulated: ModelRuntime | None = None
    """The same back end with tool choice emulated, if it takes only a forced tool by itself."""
    with_model: Callable[[str], ModelRuntime]
    """The same back end, asked for another model."""
    witness: Witness
    speaks_http: bool
    """Whether relay itself writes the requests and reads the replies."""
    is_self_hosted: bool = False
    """Whether it is the user's own server, to which relay sends a forced tool as a format."""
    accepted_files: Callable[[], Awaitable[Sequence[FileKind]]]
    """The kinds of file that it is taken to accept."""
    claims_files: bool = False
    """Whether its profile lists those kinds. Otherwise they are a guess."""
    long_prompt_tokens: int = DEFAULT_LONG_PROMPT_TOKENS
    now: Clock = time.perf_counter

    @property
    def last(self) -> Call:
        """The latest call, as it went over HTTP."""
        return self.witness.last

    @property
    def sent(self) -> dict[str, Any]:
        """The body of the latest request, or nothing if it did not go over HTTP."""
        return self.last.exchange.body if self.last.exchange else {}

    @property
    def is_prompted(self) -> bool:
        """Whether tools and schemas are only asked for in words, so that nothing is promised."""
        return self.runtime.capabilities().structured_tools_fidelity == "prompted"

    @property
    def repeatable(self) -> Sampling:
        """Sampling for the same answer twice. Many hosted models refuse a temperature."""
        return Sampling(temperature=0) if self.is_self_hosted else Sampling()

    async def ask(
        self,
        conversation: str | Sequence[ModelMessage],
        options: ModelInvocationOptions = DEFAULT_OPTIONS,
        *,
        manner: Manner = PLAIN,
        **fields: Any,
    ) -> ModelInvocationResult:
        """Make one call, and return its reply without any reasoning in the text."""
        if isinstance(conversation, str):
            conversation = [ModelMessage.from_user(conversation)]
        request = ModelInvocationRequest(messages=list(conversation), **fields)
        reply = await self._invoke_strictly(request, options, manner)
        if any(map(_spoils_call, self.last.findings)):
            raise UnusableReplyError
        if options.on_text:
            return reply
        return reply.replace(output_text=split_reasoning(reply.output_text)[1])

    def failure(self, error: ModelInvocationError) -> Finding:
        """Return the finding for the error of the latest call, or raise one that would hit all."""
        if ends_examination(error):
            raise error
        words, exchange = server_words(error), self.last.exchange
        if self._blames_model(error, words):
            return Finding("inconclusive", f"the server rejected what its model wrote: {words}")
        if error.status and "tools" in self.sent and re.search(_NO_TOOLS, words):
            return defects.TOOLS_REFUSED.found(f"{error.status}: {words}").seen_in(exchange)
        return defects.CALL_FAILED.found(error.summary, subject=words).seen_in(exchange)

    def _blames_model(self, error: ModelInvocationError, words: str) -> bool:
        if is_bad_generation(error):
            return True
        # Where a call is forced, a parser has only what its own server let the model write.
        return "tool_choice" not in self.sent and bool(re.search(_UNPARSED_OUTPUT, words))

    async def _invoke_strictly(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions, manner: Manner
    ) -> ModelInvocationResult:
        """Make the call with strict tools if the manner has them, and the server takes them."""
        if manner.strict_tools and self.witness.takes_strict_tools and self.speaks_http:
            try:
                return await self._invoke(request, options, manner)
            except ModelInvocationError as error:
                if error.code != "INVALID_REQUEST" or "strict" not in error.message:
                    raise
                self.witness.takes_strict_tools = False
                evidence = f'it refused strict tools: "{server_words(error)}"; relay sends none'
                finding = defects.REQUEST_REFUSED.found(evidence, subject="strict")
                self.last.findings[:] = [finding.seen_in(self.last.exchange)]
        return await self._invoke(request, options, replace(manner, strict_tools=False))

    async def _invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions, manner: Manner
    ) -> ModelInvocationResult:
        try:
            if self.speaks_http:
                return await self._post(request, options, manner)
            return await self.runtime.invoke(request, options)
        except ModelInvocationError as error:
            # A harness raises for a reply that misses its schema. The probe is to judge that.
            reply = getattr(error, "reply", None)
            if isinstance(reply, ModelInvocationResult):
                return reply
            if any(map(_spoils_call, self.last.findings)):
                raise UnusableReplyError from None
            raise

    async def _post(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions, manner: Manner
    ) -> ModelInvocationResult:
        async def attempt() -> ModelInvocationResult:
            context = options._context._replace(inspection=manner.inspection())
            return await self.runtime.invoke(request, replace(options, _context=context))

        try:
            return await attempt()
        except ModelInvocationError as error:
            # A server may close a kept connection just as it is used again. Every client retries.
            exchange = self.last.exchange
            if not exchange or exchange.status or not _is_lost_connection(error):
                raise
        return await attempt()


def ends_examination(error: ModelInvocationError) -> bool:
    """Whether an error would hit every probe, and so says nothing of this one."""
    return error.code in ("AUTHENTICATION_FAILED", "RATE_LIMITED") or error.unreachable


def _is_lost_connection(error: ModelInvocationError) -> bool:
    is_silent = error.unreachable or isinstance(error, RequestTimeoutError)
    return error.code == "PROVIDER_UNAVAILABLE" and not is_silent


def _spoils_call(finding: Finding) -> bool:
    """Whether a finding is a failure of this very call, and not of replies in general."""
    return finding.verdict == "fail" and not finding.probe


def prompt_sizes(reply: ModelInvocationResult) -> list[int]:
    """Return the prompt's tokens without and with the cached ones, as providers differ in that."""
    usage = reply.usage
    if usage.input_tokens is None:
        return []
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return [usage.input_tokens, usage.input_tokens + cached]


def growth(before: ModelInvocationResult, after: ModelInvocationResult) -> list[int]:
    """How many more tokens the second prompt had, by each way of counting. Empty if unknown."""
    return [b - a for a, b in zip(prompt_sizes(before), prompt_sizes(after), strict=False)]
