"""Probes of whether what is sent reaches the model: each hides a fresh code and asks for it.

A miss alone proves nothing, as the model may be weak. So a miss is followed by a control, which
puts the same words where no server drops them, and the prompts' token counts are compared.
"""

import re
import secrets
import string
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from relaycli.conformance import defects
from relaycli.conformance.findings import Finding, quoted
from relaycli.conformance.prompts import filler, fresh_code
from relaycli.conformance.trial import Trial, growth, prompt_sizes
from relaycli.core.errors import ModelInvocationError, RequestTimeoutError
from relaycli.core.types import ModelInvocationResult, ModelMessage
from relaycli.models.backends.cut_prompts import window_that_gives

_ANSWER_ONLY = "Reply with that alone."
QUESTION = f"What is the code word? {_ANSWER_ONLY}"
# Enough for its loss to show in a token count, whatever a chat template adds.
_PADDING_WORDS = 200
_SCRIPTS = (
    ("café", "señor", "Größe", "żółw"),
    ("東京", "привет", "ελπίδα", "서울"),
    ("🦊", "🌍", "🎉", "🚀"),
)
# Some servers estimate their counts.
_FEWEST_TOKENS_PER_WORD = 0.9
_WINDOW_STEP = 256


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
    # If the prompts were counted, a model read them, and a weak one may say anything.
    if any(growth(other, reply)):
        return _inconclusive(reply, code)
    if prompt in reply.output_text and question in other.output_text:
        return defects.PROMPT_IGNORED.found("two different questions were both echoed")
    if other.output_text == reply.output_text:
        said = quoted(reply.output_text)
        return defects.PROMPT_IGNORED.found(f"two different questions both got {said}")
    return _inconclusive(reply, code)


async def check_recall(
    trial: Trial, place: str, messages_with: Callable[[str], Sequence[ModelMessage]], **fields: Any
) -> Finding:
    """Check that the model recalls a code word from a note that is put in `place`."""
    # Without counts, only the answers can tell, and a weak model gets one right by luck.
    for _ in range(2):
        code = fresh_code()
        note = f"{filler(_PADDING_WORDS)}\nThe code word is {code}."
        reply = await trial.ask(messages_with(note), **fields)
        exchange = trial.last.exchange
        if _recalls(reply, code):
            return Finding("pass", f"{code} came back from {place}")
        control = await trial.ask(f"{note}\n{QUESTION}", **fields)
        missing = min(growth(reply, control), default=0)
        if missing > _PADDING_WORDS // 2:
            evidence = f"{place} was dropped: the prompt was {missing} tokens short"
            break
        has_arrived = max(prompt_sizes(reply), default=0) > _PADDING_WORDS * _FEWEST_TOKENS_PER_WORD
        if has_arrived or reply.cut or not _is_exactly(control, code):
            return _inconclusive(reply, code)
    else:
        evidence = f"twice the model found a code in the last message, but not in {place}"
    return defects.MESSAGE_DROPPED.found(evidence, subject=place).seen_in(exchange)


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
    # A model that writes bytes can break a character by itself, but hardly twice in this way.
    for _ in range(2):
        code, words = fresh_code(), [secrets.choice(script) for script in _SCRIPTS]
        phrase = " ".join([code, *words])
        reply = await trial.ask(f'The phrase is "{phrase}". What is the phrase? {_ANSWER_ONLY}')
        if _recalls(reply, code, *words):
            return Finding("pass", f"{quoted(phrase)} came back whole")
        if not _is_misencoded(reply.output_text, code, words):
            return _inconclusive(reply, quoted(phrase))
    evidence = f"{quoted(phrase)} came back as {quoted(reply.output_text)}"
    return defects.TEXT_DAMAGED.found(evidence).seen_in(trial.last.exchange)


def _is_misencoded(said: str, code: str, words: Sequence[str]) -> bool:
    """Whether a text holds the phrase as a wrong encoding leaves it, which no model would write."""
    for word in words:
        misread = [word.encode().decode(name, "replace") for name in ("latin-1", "cp1252")]
        if any(each in said for each in misread):
            return True
    phrase = " ".join([code, *words])
    if phrase in said:
        return False
    if said.strip(' \n".') == phrase.encode("ascii", "ignore").decode().strip():
        return True
    lost = r"[?\ufffd]+|(\\[uxU][0-9a-fA-F]+)+|(<0x\w\w>)+"
    pattern = "".join(re.escape(c) if c.isascii() else f"({c}|{lost})" for c in phrase)
    return bool(re.search(pattern, re.sub(r"([?\ufffd])\1{8,}", r"\1" * 8, said)))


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
    except RequestTimeoutError as error:
        return Finding("inconclusive", f"{words:,} words took too long to read: {error}")
    except ModelInvocationError as error:
        if error.code != "INVALID_REQUEST":
            raise
        return Finding("pass", f"{words:,} words were refused, not cut: {error}")
    if _recalls(reply, *codes):
        return Finding("pass", f"codes came back from the start, middle and end of {words:,} words")
    read = max(prompt_sizes(reply), default=0)
    if read >= words * _FEWEST_TOKENS_PER_WORD:
        return Finding("pass", f"it counted {read:,} tokens for {words:,} words")
    control = await trial.ask("".join(notes) + question)
    if any(growth(control, reply)):
        evidence = f"it read {read:,} tokens of {words:,} words, and gave no error"
        window = window_that_gives(read) or read - read % _WINDOW_STEP or read
        return defects.PROMPT_CUT.found(evidence).suggesting(context_window_tokens=window)
    if not reply.cut and _recalls(control, *codes):
        evidence = f"the model finds the codes alone, but not among {words:,} words"
        return defects.PROMPT_CUT.found(evidence)
    return _inconclusive(reply, f"three codes among {words:,} words")
