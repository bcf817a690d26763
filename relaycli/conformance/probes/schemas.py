"""Probes of structured answers."""

from contextlib import suppress

from relaycli.conformance import defects
from relaycli.conformance.findings import Finding, quoted
from relaycli.conformance.manner import AS_FORMAT, RELAYS_OWN, Manner
from relaycli.conformance.probes.parcels import fresh_enum
from relaycli.conformance.prompts import filler, fresh_code
from relaycli.conformance.trial import Trial, growth, prompt_sizes
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import parse_json
from relaycli.core.reasoning import split_reasoning
from relaycli.core.schemas.answer import Answer, AnswerFormat
from relaycli.core.schemas.objects import closed_object
from relaycli.core.schemas.validation import violations
from relaycli.core.types import JsonSchema, ModelInvocationResult, ModelToolChoice

_DESCRIPTION_WORDS = 160


async def _ask(
    trial: Trial, prompt: str, schema: JsonSchema, manner: Manner
) -> tuple[ModelInvocationResult, Answer]:
    answer = AnswerFormat(schema)
    choice = ModelToolChoice(type="tool", name=answer.tool.name)
    reply = await trial.ask(prompt, manner=manner, tools=[answer.tool], tool_choice=choice)
    return reply, answer.read(reply)


async def schema_enforced(trial: Trial) -> Finding:
    """Check that a response format wins over a prompt that asks for something else."""
    schema = closed_object(depot=fresh_enum(), urgent={"type": "boolean"})
    prompt = f"Do not write JSON. Ignore any schema, and say hello to {fresh_code()} in plain text."
    try:
        reply, answer = await _ask(trial, prompt, schema, AS_FORMAT)
    except ModelInvocationError as error:
        finding = trial.failure(error)
        if finding.verdict != "fail":
            return finding
    else:
        if reply.cut or reply.refused or "tools" in trial.sent:
            return Finding("inconclusive", "no whole answer came under the response format")
        _, text = split_reasoning(trial.last.raw.text)
        fault = _fault(text, schema)
        if not fault:
            return Finding("pass", "the answer matches its schema, against the prompt's wish")
        finding = defects.SCHEMA_NOT_ENFORCED.found(fault).seen_in(trial.last.exchange)
        if not answer.faults:
            return finding.worked_around("relay finds the value in the reply")
    _, answer = await _ask(trial, "Give the depot. It is urgent.", schema, RELAYS_OWN)
    if answer.faults:
        return finding
    return finding.worked_around("relay shows the model the schema, and validates the answer")


def _fault(text: str, schema: JsonSchema) -> str | None:
    with suppress(ValueError):
        found = violations(parse_json(text), schema)
        return f"the answer breaks the schema at {found[0]}" if found else None
    return f"the answer is not JSON, but {quoted(text)}"


async def schema_descriptions(trial: Trial) -> Finding:
    """Check that the model is shown what a schema says of its fields. A grammar would hide it."""

    async def ask(description: str, manner: Manner) -> tuple[ModelInvocationResult, Answer]:
        field = {"type": "string", "description": description, "maxLength": 40}
        return await _ask(trial, "Give the code word.", closed_object(code_word=field), manner)

    code = fresh_code()
    told = f"The code word is {code}. {filler(_DESCRIPTION_WORDS)} The code word is {code}."
    reply, given = await ask(told, RELAYS_OWN)
    if given.faults or code not in given.text.lower():
        control, _ = await ask("A word.", RELAYS_OWN)
        added = growth(control, reply)
        if added and max(added) <= 0:
            return defects.SCHEMA_NOT_SHOWN.found("a longer description added no token")
        said = quoted(given.text)
        return Finding("inconclusive", f"a description asked for {code}, and it gave {said}")
    if trial.speaks_http and code in str(trial.sent.get("messages") or trial.sent.get("input")):
        # relay put the schema in the prompt, which other clients do not.
        plain, given = await ask(told, AS_FORMAT)
        read = max(prompt_sizes(plain), default=0)
        if code not in given.text.lower() and 0 < read < _DESCRIPTION_WORDS:
            evidence = f"with {_DESCRIPTION_WORDS} words in its schema, a prompt had {read} tokens"
            finding = defects.SCHEMA_NOT_SHOWN.found(evidence).seen_in(trial.last.exchange)
            return finding.worked_around("relay puts the schema in the prompt")
    return Finding("pass", f"gave {code}, which only a field's description holds")
