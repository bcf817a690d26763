"""Probes of streams, usage and errors. They do not depend on the model's skill."""

from dataclasses import replace

from relaycli.conformance import defects
from relaycli.conformance.findings import Finding, quoted
from relaycli.conformance.manner import PLAIN
from relaycli.conformance.probes.limits import TOKEN_LIMIT, fewest_tokens
from relaycli.conformance.prompts import counting, filler, fresh_code, fresh_numbers
from relaycli.conformance.replies.defects import NO_USAGE
from relaycli.conformance.runaway import has_run_away
from relaycli.conformance.trial import Trial, growth
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelInvocationResult

_EXTRA_WORDS = 200
_SHORTEST_COUNTED = 4
_MIN_STREAM_LENGTH = 80
_INSTANT_SECONDS = 0.01
_BURST_SECONDS = 0.1
_HELD_SECONDS = 3
# A template may put the date or the time in a prompt.
_MAX_COUNT_DIFFERENCE = 5


async def wire_format(trial: Trial) -> Finding:
    """Report on all replies so far. The witness has checked them, and its findings are added."""
    exchanges = sum(call.exchange is not None for call in trial.witness.calls)
    return Finding("pass", f"checked {counted(exchanges, 'response')} against the format")


async def streaming(trial: Trial) -> Finding:
    """Check that text arrives in pieces over time, and adds up to the result."""
    pieces: list[str] = []
    times = [trial.now()]

    def take(piece: str) -> None:
        pieces.append(piece)
        times.append(trial.now())

    options = ModelInvocationOptions(on_text=take, on_reasoning=lambda _: times.append(trial.now()))
    reply = await trial.ask(counting(fresh_numbers(60)), options)
    streamed, whole = "".join(pieces), reply.output_text
    if streamed != whole:
        evidence = f"streamed {quoted(streamed)}, but the result is {quoted(whole)}"
        return defects.STREAM_DIFFERS.found(evidence)
    if len(whole) < _MIN_STREAM_LENGTH:
        return Finding("inconclusive", f"the reply is too short to tell: {quoted(whole)}")
    if len(pieces) == 1:
        return defects.NOT_INCREMENTAL.found(f"all {len(whole):,} characters came in one piece")
    wait, spread = times[1] - times[0], times[-1] - times[1]
    timing = f"{len(pieces)} pieces in {spread * 1000:,.0f} ms, after {wait * 1000:,.0f} ms"
    if spread < _BURST_SECONDS and wait > max(50 * spread, _HELD_SECONDS):
        evidence = f"the reply was held back, then sent at once: {timing}"
        return defects.NOT_INCREMENTAL.found(evidence)
    if spread < _INSTANT_SECONDS:
        return Finding("inconclusive", f"the reply is too quick to tell: {timing}")
    return Finding("pass", timing)


async def unstreamed(trial: Trial) -> Finding:
    """Check that a request gets the same reply whether or not it is streamed."""
    numbers = fresh_numbers(12)
    prompt, sampling = counting(numbers), trial.repeatable
    whole = await trial.ask(prompt, manner=PLAIN.with_dialect(streams=False), sampling=sampling)
    streamed = await trial.ask(prompt, sampling=sampling)
    differences = [abs(added) for added in growth(whole, streamed)]
    if min(differences, default=0) > _MAX_COUNT_DIFFERENCE:
        counts = f"{whole.usage.input_tokens} tokens, and {streamed.usage.input_tokens} in a stream"
        return defects.USAGE_WRONG.found(f"one prompt counts as {counts}", subject="stream")
    is_right = whole.output_text.split() == list(map(str, numbers))
    if is_right and _is_mangled_copy(streamed, whole):
        evidence = f"a stream gave {quoted(streamed.output_text)} for {quoted(whole.output_text)}"
        return defects.STREAM_DIFFERS.found(evidence).seen_in(trial.last.exchange)
    if streamed.output_text.split() == whole.output_text.split():
        return Finding("pass", "the same text came streamed and unstreamed")
    return Finding("inconclusive", "the model answered differently each time")


def _is_mangled_copy(streamed: ModelInvocationResult, whole: ModelInvocationResult) -> bool:
    """Whether the model wrote as many tokens both times, but a stream lost or repeated some."""
    given, wanted = streamed.output_text.strip(), whole.output_text.strip()
    tokens = whole.usage.output_tokens or 0
    if given == wanted or tokens != streamed.usage.output_tokens or tokens < len(wanted.split()):
        return False
    has_more_words = len(given.split()) > len(wanted.split())
    return _is_subsequence(given, wanted) or (has_more_words and _is_subsequence(wanted, given))


def _is_subsequence(short: str, long: str) -> bool:
    rest = iter(long)
    return all(character in rest for character in short)


async def usage(trial: Trial) -> Finding:
    """Check that token counts are reported, and grow with the prompt."""
    prompt = f"Say hello to {fresh_code()}."
    short = await trial.ask(prompt)
    long = await trial.ask(f"{filler(_EXTRA_WORDS)}\n{prompt}")
    for reply in (short, long):
        if has_run_away(reply):
            return Finding("inconclusive", "the reply ran on, and was ended before its usage")
        finding = _miscount(reply)
        if finding:
            return finding
    added = min(growth(short, long), key=lambda tokens: abs(tokens - _EXTRA_WORDS))
    evidence = f"{_EXTRA_WORDS} more words counted as {added:,} more tokens"
    if max(growth(short, long)) < _EXTRA_WORDS / 2:
        return defects.USAGE_WRONG.found(evidence)
    return Finding("pass", evidence)


def _miscount(reply: ModelInvocationResult) -> Finding | None:
    read, written = reply.usage.input_tokens, reply.usage.output_tokens
    total, text = reply.usage.total_tokens, reply.output_text
    if read is None:
        return NO_USAGE.found("no count of input tokens")
    if written is None:
        return NO_USAGE.found("no count of output tokens")
    if written < int(fewest_tokens(text)) or (len(text) > _SHORTEST_COUNTED and not written):
        return defects.USAGE_WRONG.found(f"{written} tokens for {len(text):,} characters")
    if total is not None and total < read + written:
        evidence = f"{read:,} + {written:,} tokens came to a total of {total:,}"
        return defects.USAGE_WRONG.found(evidence)
    return None


async def unknown_model(trial: Trial) -> Finding:
    """Check that a model that does not exist is refused, or that the reply says who gave it."""
    name = f"no-such-model-{fresh_code()}"
    try:
        elsewhere = replace(trial, runtime=trial.with_model(name))
        reply = await elsewhere.ask("Say hello.", max_output_tokens=TOKEN_LIMIT)
    except ModelInvocationError as error:
        if error.code == "RATE_LIMITED" or error.unreachable:
            raise
        # Some services answer 403, so as not to tell which models exist.
        if error.code in ("INVALID_REQUEST", "AUTHENTICATION_FAILED"):
            return Finding("pass", error.summary)
        return defects.UNKNOWN_MODEL_MISHANDLED.found(error.summary)
    if name in reply.model:
        evidence = f"asked for {name}, and got an answer under that name"
        return defects.UNKNOWN_MODEL_MISHANDLED.found(evidence)
    return defects.ANY_NAME_SERVED.found(f"asked for {name}, and {quoted(reply.model)} answered")
