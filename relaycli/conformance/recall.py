"""Probes of whether what is sent reaches the model: each hides a fresh code and asks for it.

A miss alone proves nothing, as the model may be weak. So a miss is followed by a control, which
puts the same words where no server drops them.
"""

import secrets
import string
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from relaycli.conformance.trial import (
    Finding,
    Trial,
    filler,
    fresh_code,
    growth,
    prompt_sizes,
    quoted,
)
from relaycli.core.errors import ModelInvocationError
from relaycli.core.types import ModelInvocationResult, ModelMessage

_ANSWER_ONLY = "Reply with that alone."
QUESTION = f"What is the code word? {_ANSWER_ONLY}"
# Enough for its loss to show in a token count.
_PADDING_WORDS = 60
_SCRIPTS = (
    ("café", "señor", "Größe", "żółw"),
    ("東京", "привет", "ελπίδα", "서울"),
    ("🦊", "🌍", "🎉", "🚀"),
)


def _recalls(reply: ModelInvocationResult, *values: str) -> bool:
    """Whether the reply holds the values, and not for having echoed the prompt."""
    said = unicodedata.normalize("NFC", reply.output_text).lower()
    echoes = any(sent.lower() in said for sent in (_ANSWER_ONLY, filler(1)))
    return not echoes and all(value.lower() in said for value in values)


def _is_exactly(reply: ModelInvocationResult, value: str) -> bool:
    """Whether the reply is the value alone. A model that manages this is not too weak."""
    return reply.output_text.strip(string.whitespace + string.punctuation).lower() == value.lower()


def _inconclusive(reply: ModelInvocationResult, wanted: str) -> Finding:
    ending = ", cut at the token limit" if reply.cut else ""
    return Finding("inconclusive", f"asked for {wanted}, got {quoted(reply.output_text)}{ending}")


async def text(trial: Trial) -> Finding:
    """Check that the reply depends on the prompt."""
    code = fresh_code()
    prompt = f"The code word is {code}. {QUESTION}"
    reply = await trial.ask(prompt)
    if _recalls(reply, code):
        return Finding("pass", f"answered {quoted(reply.output_text)}")
    if reply.cut:
        return _inconclusive(reply, code)
    question = "What is the capital of France?"
    other = await trial.ask(question)
    if prompt in reply.output_text and question in other.output_text:
        return Finding("fail", "two different questions were both echoed")
    if other.output_text == reply.output_text:
        return Finding("fail", f"two different questions both got {quoted(reply.output_text)}")
    return _inconclusive(reply, code)


async def check_recall(
    trial: Trial, place: str, messages_with: Callable[[str], Sequence[ModelMessage]], **fields: Any
) -> Finding:
    """Check that the model recalls a code word from a note that is put in `place`."""
    # A weak model gets through one control by luck now and then.
    for _ in range(2):
        code = fresh_code()
        note = f"{filler(_PADDING_WORDS)}\nThe code word is {code}."
        reply = await trial.ask(messages_with(note), **fields)
        if _recalls(reply, code):
            return Finding("pass", f"{code} came back from {place}")
        control = await trial.ask(f"{note}\n{QUESTION}", **fields)
        missing = min(growth(reply, control), default=0)
        if missing > _PADDING_WORDS // 2:
            return Finding("fail", f"{place} was dropped: the prompt was {missing} tokens short")
        if reply.cut or not _is_exactly(control, code):
            return _inconclusive(reply, code)
    return Finding("fail", f"twice the model found a code in the last message, but not in {place}")


async def system_prompt(trial: Trial) -> Finding:
    """Check that the system prompt reaches the model."""

    def messages_with(note: str) -> list[ModelMessage]:
        return [ModelMessage(role="system", content=note), ModelMessage.from_user(QUESTION)]

    return await check_recall(trial, "the system prompt", messages_with)


async def earlier_turn(trial: Trial) -> Finding:
    """Check that earlier messages reach the model."""

    def messages_with(note: str) -> list[ModelMessage]:
        reply = ModelMessage(role="assistant", content="Noted.")
        return [ModelMessage.from_user(note), reply, ModelMessage.from_user(QUESTION)]

    return await check_recall(trial, "an earlier turn", messages_with)


async def non_ascii(trial: Trial) -> Finding:
    """Check that accents, other scripts and emoji survive the round trip."""
    code, words = fresh_code(), [secrets.choice(script) for script in _SCRIPTS]

    async def repeat(phrase: str) -> ModelInvocationResult:
        return await trial.ask(f'The phrase is "{phrase}". What is the phrase? {_ANSWER_ONLY}')

    phrase = " ".join([code, *words])
    reply = await repeat(phrase)
    said = reply.output_text
    if _recalls(reply, code, *words):
        return Finding("pass", f"{quoted(phrase)} came back whole")
    damaged = Finding("fail", f"{quoted(phrase)} came back as {quoted(said)}")
    misread = (w.encode().decode(c, "replace") for w in words for c in ("latin-1", "cp1252"))
    if any(word in said for word in misread):
        return damaged
    if _recalls(reply, code) and (said.isascii() or "\ufffd" in said or "?" in said):
        plain = f"{code} north seven glass"
        if _is_exactly(await repeat(plain), plain):
            return damaged
    return _inconclusive(reply, quoted(phrase))


async def long_prompt(trial: Trial) -> Finding:
    """Check that a long prompt is read whole or refused, and never silently cut."""
    # Servers cut the start, the middle or the end.
    codes = [fresh_code() for _ in range(3)]
    notes = [f"\nOne code word is {code}.\n" for code in codes]
    question = f"What are the three code words? {_ANSWER_ONLY}"
    prompt = filler(trial.long_prompt_tokens // 2).join(notes) + question
    words = len(prompt.split())
    try:
        reply = await trial.ask(prompt)
    except ModelInvocationError as error:
        if error.code != "INVALID_REQUEST":
            raise
        return Finding("pass", f"{words:,} words were refused, not cut: {error}")
    if _recalls(reply, *codes):
        return Finding("pass", f"codes came back from the start, middle and end of {words:,} words")
    read = max(prompt_sizes(reply), default=0)
    if 0 < read < words:
        return Finding("fail", f"it read {read:,} tokens of {words:,} words, and gave no error")
    if not read and not reply.cut and _recalls(await trial.ask("".join(notes) + question), *codes):
        return Finding("fail", f"the model finds the codes alone, but not among {words:,} words")
    return _inconclusive(reply, f"three codes among {words:,} words")
