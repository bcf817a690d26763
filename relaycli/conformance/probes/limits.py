"""Probes of what ends a reply: the two token-limit fields, and stop sequences."""

from dataclasses import replace

from relaycli.conformance import defects
from relaycli.conformance.findings import Finding, quoted
from relaycli.conformance.manner import PLAIN
from relaycli.conformance.prompts import counting, fresh_numbers
from relaycli.conformance.replies.content import TOKEN_LIMIT_FIELDS
from relaycli.conformance.runaway import MAX_CHARACTERS_PER_TOKEN
from relaycli.conformance.trial import Trial
from relaycli.core.errors import ModelInvocationError
from relaycli.core.stop_reasons import is_success
from relaycli.core.types import ModelInvocationResult

TOKEN_LIMIT = 16

_SECOND_LIMIT = 23
_SUGGESTED_LIMIT = 4096
# Past these a text has more tokens than the limit, whatever the server counted.
_MAX_WORDS_PER_TOKEN = 2.1
_OTHER_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_WORDS_TO_STOP_IN = 6
_SEPARATORS = " ,\n"


def fewest_tokens(text: str) -> float:
    """Return a number of tokens that a text has at least."""
    return max(len(text.split()) / _MAX_WORDS_PER_TOKEN, len(text) / MAX_CHARACTERS_PER_TOKEN)


def overrun(trial: Trial, reply: ModelInvocationResult, limit: int) -> str | None:
    """Say how a reply is past its token limit, if it is."""
    is_rough = trial.runtime.capabilities().output_token_limit_fidelity == "approximated"
    allowed = limit * 2 if is_rough else limit
    used = reply.usage.output_tokens or 0
    named = f"{_limit_field(trial) or 'a limit'} of {limit}"
    if used > allowed:
        return f"{used:,} tokens came under {named}"
    if fewest_tokens(reply.output_text) > allowed:
        return f"{len(reply.output_text):,} characters came under {named}"
    return None


def _limit_field(trial: Trial) -> str | None:
    return next((name for name in TOKEN_LIMIT_FIELDS if name in trial.sent), None)


async def token_limit(trial: Trial) -> Finding:
    """Check that the output token limit is enforced and reported."""
    # A model may end by itself just at a limit, but hardly at two.
    for limit in (TOKEN_LIMIT, _SECOND_LIMIT):
        reply = await trial.ask(counting(fresh_numbers(200)), max_output_tokens=limit)
        evidence = overrun(trial, reply, limit)
        if evidence:
            return defects.LIMIT_IGNORED.found(evidence)
        reason = trial.last.raw.stop_reason or reply.stop_reason
        if reply.cut and not is_success(reason):
            return Finding("pass", f"stopped at a limit of {limit} tokens, and said so ({reason})")
        if reply.usage.output_tokens != limit:
            said = quoted(reply.output_text)
            return Finding("inconclusive", f"the model ended by itself, at {said}")
    evidence = f"stopped at a limit of {limit} tokens, but gave the reason {reason}"
    finding = defects.CUT_HIDDEN.found(evidence).seen_in(trial.last.exchange)
    return finding.worked_around("relay goes by the token count") if reply.cut else finding


async def other_token_limit(trial: Trial) -> Finding:
    """Check the one of max_tokens and max_completion_tokens that relay does not send."""
    first = trial.witness.first_exchange
    usual = next((name for name in _OTHER_FIELD if first and name in first.body), None)
    if not (first and usual and first.route.endswith("/completions")):
        return Finding("unsupported", "its format has one field for the limit")
    other = _OTHER_FIELD[usual]
    manner = PLAIN.with_dialect(token_limit=other)
    prompt = counting(fresh_numbers(200))
    try:
        reply = await trial.ask(prompt, manner=manner, max_output_tokens=TOKEN_LIMIT)
    except ModelInvocationError as error:
        if error.code != "INVALID_REQUEST":
            raise
        finding = defects.REQUEST_REFUSED.found(f"it refused {other}: {error}", subject=other)
        return finding.worked_around(f"relay sends {usual}")
    is_usual_ignored = defects.LIMIT_IGNORED in trial.witness.defects
    evidence = overrun(trial, reply, TOKEN_LIMIT)
    if evidence and is_usual_ignored:
        return defects.LIMIT_IGNORED.found(evidence, subject=other)
    if evidence:
        return defects.OTHER_LIMIT_IGNORED.found(evidence)
    if reply.cut or reply.usage.output_tokens == TOKEN_LIMIT:
        finding = Finding("pass", f"stopped at {_limit_field(trial)} of {TOKEN_LIMIT}")
        if is_usual_ignored:
            return finding.suggesting(provider_options={other: _SUGGESTED_LIMIT})
        return finding
    return Finding("inconclusive", f"the model ended by itself, at {quoted(reply.output_text)}")


async def stop_sequence(trial: Trial) -> Finding:
    """Check that the text ends before a stop sequence."""
    first = trial.witness.first_exchange
    if first and first.route.endswith("/responses"):
        return Finding("unsupported", "its format has no stop sequences")
    numbers = fresh_numbers(20)
    stop, before = str(numbers[10]), str(numbers[9])
    # A model that cannot count may still say the same again, so its own words are tried next.
    for _ in range(2):
        sampling = trial.repeatable.replace(stop_sequences=[stop])
        reply = await trial.ask(counting(numbers), sampling=sampling)
        said = reply.output_text
        if any("stop_sequences" in warning for warning in reply.warnings or ()):
            return Finding("unsupported", "it takes no stop sequences, so relay cuts the text")
        if stop in said:
            return _stop_ignored(said, stop).seen_in(trial.last.exchange)
        if before and said.rstrip(_SEPARATORS).endswith(before) and not reply.cut:
            return Finding("pass", f"stopped before {quoted(stop)}")
        words = said.split()
        if len(words) < 2:
            break
        stop = max(words[1:_WORDS_TO_STOP_IN], key=len)
        before = said[: said.index(stop)].rstrip(_SEPARATORS)
    return Finding("inconclusive", f"the model did not come to {quoted(stop)}: {quoted(said)}")


def _stop_ignored(said: str, stop: str) -> Finding:
    rest = said[said.index(stop) :]
    finding = defects.STOP_IGNORED.found(f"the text goes on past {quoted(stop)}: {quoted(rest)}")
    if rest.strip() == stop:
        return replace(finding, evidence=f"the text ends with the stop sequence {quoted(stop)}")
    return finding
