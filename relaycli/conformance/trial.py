"""What probes share: the back end under test, findings, and helpers for prompts."""

import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from relaycli.core.errors import ModelInvocationError
from relaycli.core.media import FileKind
from relaycli.core.plumbing.text import one_line
from relaycli.core.runtime import DEFAULT_OPTIONS, Clock, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelMessage

Verdict = Literal["pass", "fail", "unsupported", "inconclusive"]

DEFAULT_LONG_PROMPT_TOKENS = 16_000

_WORDS = ("amber", "cedar", "delta", "lemon", "maple", "olive", "river", "stone", "tiger", "wagon")
_QUOTE_LENGTH = 60


@dataclass(frozen=True, slots=True)
class Finding:
    """A probe's verdict, and the evidence for it."""

    verdict: Verdict
    evidence: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """A back end as the probes see it."""

    runtime: ModelRuntime
    emulated: ModelRuntime | None = None
    """The same back end with tool choice emulated, if it takes only a forced tool by itself."""
    with_model: Callable[[str], ModelRuntime]
    """The same back end, asked for another model."""
    accepted_files: Callable[[], Awaitable[Sequence[FileKind]]]
    """The kinds of file that it is taken to accept."""
    claims_files: bool = False
    """Whether its profile lists those kinds. Otherwise they are a guess."""
    long_prompt_tokens: int = DEFAULT_LONG_PROMPT_TOKENS
    now: Clock = time.perf_counter

    async def ask(
        self,
        conversation: str | Sequence[ModelMessage],
        options: ModelInvocationOptions = DEFAULT_OPTIONS,
        **fields: Any,
    ) -> ModelInvocationResult:
        if isinstance(conversation, str):
            conversation = [ModelMessage.from_user(conversation)]
        request = ModelInvocationRequest(messages=list(conversation), **fields)
        try:
            return await self.runtime.invoke(request, options)
        except ModelInvocationError as error:
            # A harness raises for a reply that misses its schema. The probe is to judge that.
            reply = getattr(error, "reply", None)
            if isinstance(reply, ModelInvocationResult):
                return reply
            raise


def fresh_code() -> str:
    """Return a random code word, which no canned reply holds and a small model can copy."""
    return f"{secrets.choice(_WORDS)}{1000 + secrets.randbelow(9000)}"


def filler(words: int) -> str:
    """Return at least this many words of filler text, at about one token a word."""
    sentence = ["The", "day", "was", "long", "and", "the", "road", "went", "on", "past", "the"]
    sentence += ["old", "mill", "to", "the", "sea", "where", "the", "boats", "lay."]
    return " ".join(sentence * math.ceil(words / len(sentence)))


def counting(numbers: int) -> str:
    """Return a prompt with a long answer: counting so many numbers."""
    first = 100 + secrets.randbelow(800)
    return (
        f"Count from {first} to {first + numbers}. Write every number, with a space after each"
        " one. Do not leave any out, do not shorten the list, do not stop early, and do not write"
        " anything else before it or after it."
    )


def quoted(text: str) -> str:
    """Shorten a model's text to one quoted line, for evidence."""
    line = one_line(text, _QUOTE_LENGTH)
    return f'"{line}"' if line else "no text"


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
