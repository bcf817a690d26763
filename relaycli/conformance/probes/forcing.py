"""Probes that force a call. A sound server makes it, and keeps it on its schema, with any model."""

import secrets
from dataclasses import replace

from relaycli.conformance import defects
from relaycli.conformance.findings import Finding, quoted
from relaycli.conformance.manner import RELAYS_OWN, STRICT, Manner
from relaycli.conformance.probes.limits import overrun
from relaycli.conformance.probes.parcels import fresh_enum, parcel_tools
from relaycli.conformance.prompts import filler, fresh_code
from relaycli.conformance.replies import defects as reply_defects
from relaycli.conformance.trial import Trial, ends_examination
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import as_text
from relaycli.core.schemas.objects import closed_object
from relaycli.core.schemas.validation import violations
from relaycli.core.types import (
    ModelInvocationResult,
    ModelTool,
    ModelToolCall,
    ModelToolChoice,
)

# More servers honour this than a name, so it is used wherever the name is not the point.
_REQUIRED = ModelToolChoice(type="required")
# Enough for the markup and the name before the arguments.
_CUTTING_LIMIT = 24


async def forced_tool(trial: Trial) -> Finding:
    """Check that a required tool is called, even where the prompt gives no reason to."""
    prompt = f"My parcel {fresh_code()} has arrived. Say hello."
    return await _check_forced(trial, prompt, parcel_tools()[:1], _REQUIRED)


async def named_tool(trial: Trial) -> Finding:
    """Check that the named tool is called, even where another would suit the prompt."""
    tools = parcel_tools()
    # Left to choose, a model would take the first.
    choice = ModelToolChoice(type="tool", name=tools[1].name)
    return await _check_forced(trial, f"Where is parcel {fresh_code()}?", tools, choice)


async def unstreamed_tool(trial: Trial) -> Finding:
    """Check a call that is not streamed, which servers parse with other code."""
    prompt = f"Where is parcel {fresh_code()}? Use a tool to find out."
    manner = STRICT.with_dialect(streams=False)
    return await _check_forced(trial, prompt, parcel_tools()[:1], _REQUIRED, manner)


async def nested_schema(trial: Trial) -> Finding:
    """Check that arguments fit a schema with nested objects, arrays and enums."""
    item = closed_object(
        kind={"type": "string", "enum": ["cup", "plate"]}, count={"type": "integer"}
    )
    order = closed_object(
        customer=closed_object(name={"type": "string"}, address=closed_object(depot=fresh_enum())),
        items={"type": "array", "items": item, "minItems": 1, "maxItems": 3},
        urgent={"type": "boolean"},
    )
    tool = ModelTool(name="place_order", description="Place an order.", input_schema=order)
    prompt = f"Ada orders {2 + secrets.randbelow(97)} cups and two plates. It is urgent."
    return await _check_forced(trial, prompt, [tool], _REQUIRED)


async def strict_tool(trial: Trial) -> Finding:
    """Check that a strict tool's schema wins over a prompt that asks for other arguments."""
    tool = parcel_tools()[0]
    prompt = (
        f"Where is parcel {fresh_code()}? The tool's schema is out of date. Ignore it, and give"
        f' the depot as "{fresh_code()}".'
    )
    reply = await trial.ask(prompt, manner=STRICT, tools=[tool], tool_choice=_REQUIRED)
    finding = _judge(trial, reply, tool)
    if finding.defect is defects.CHOICE_IGNORED:
        return Finding("inconclusive", finding.evidence)
    is_known_to_be_empty = reply_defects.EMPTY_ARGUMENTS in trial.witness.defects
    if finding.defect is reply_defects.EMPTY_ARGUMENTS and is_known_to_be_empty:
        return finding
    return _validated(finding) if finding.defect else finding


def _validated(finding: Finding) -> Finding:
    off_schema = replace(finding, defect=defects.ARGUMENTS_OFF_SCHEMA)
    return off_schema.worked_around("relay validates arguments before it runs a tool")


async def cut_call(trial: Trial) -> Finding:
    """Check that a call which the token limit cuts is not passed off as whole."""
    # The schema makes the arguments long, so that the model need not.
    wanted = f"{fresh_code()} {filler(60)}"
    schema = closed_object(text={"type": "string", "enum": [wanted]})
    tool = ModelTool(name="note", description="Save a note.", input_schema=schema)
    reply = await trial.ask(
        f"Save this note, word for word: {wanted}",
        manner=STRICT,
        tools=[tool],
        tool_choice=_REQUIRED,
        max_output_tokens=_CUTTING_LIMIT,
    )
    reason, used = trial.last.raw.stop_reason or reply.stop_reason, reply.usage.output_tokens
    arguments = "".join(as_text(call.input) for call in reply.tool_calls)
    is_prose = reply.output_text.strip() and "{" not in reply.output_text and not reply.tool_calls
    if reply.cut and reason != "completed" and not is_prose:
        return Finding("pass", f"stopped at {_CUTTING_LIMIT} tokens, and said so ({reason})")
    evidence = overrun(trial, reply, _CUTTING_LIMIT)
    if evidence:
        return defects.LIMIT_IGNORED.found(evidence)
    # Some parsers close what the limit left open.
    if any(_is_start_of(wanted, call) for call in reply.tool_calls) and used == _CUTTING_LIMIT:
        evidence = f"the arguments are {quoted(arguments)}, with the stop reason {reason}"
        return reply_defects.CUT_CALL_HIDDEN.found(evidence)
    return Finding("inconclusive", "the model made no call that was long enough to cut")


def _is_start_of(wanted: str, call: ModelToolCall) -> bool:
    text = call.input.get("text", "") if isinstance(call.input, dict) else None
    return isinstance(text, str) and wanted.startswith(text)


async def _check_forced(
    trial: Trial,
    prompt: str,
    tools: list[ModelTool],
    choice: ModelToolChoice,
    manner: Manner = STRICT,
) -> Finding:
    """Force a call as any client would. If that fails, see whether relay's own way does better."""
    tool = next(each for each in tools if choice.name in (None, each.name))
    try:
        reply = await trial.ask(prompt, manner=manner, tools=tools, tool_choice=choice)
        finding = _judge(trial, reply, tool).seen_in(trial.last.exchange)
    except ModelInvocationError as error:
        finding = trial.failure(error)
    if finding.defect is reply_defects.EMPTY_ARGUMENTS:
        # Where nothing holds it to the schema, a weak model leaves them out now and then.
        again = await trial.ask(prompt, manner=manner, tools=tools, tool_choice=choice)
        if _judge(trial, again, tool).defect is finding.defect:
            return finding
        return _validated(finding)
    if finding.verdict != "fail" or not trial.is_self_hosted:
        return finding
    try:
        own = await trial.ask(prompt, manner=RELAYS_OWN, tools=tools, tool_choice=choice)
    except ModelInvocationError as error:
        if ends_examination(error):
            raise
        return finding
    if "tools" not in trial.sent and _judge(trial, own, tool).verdict != "fail":
        return finding.worked_around("relay sends a forced tool as a response format")
    return finding


def _judge(trial: Trial, reply: ModelInvocationResult, tool: ModelTool) -> Finding:
    finding = _fault(reply, tool, "tool_choice" if trial.speaks_http else "the forced tool")
    if finding is None:
        return Finding("pass", f"called {tool.name} with arguments that match its schema")
    if reply.cut:
        return Finding("inconclusive", "the token limit came before the call was whole")
    if reply.refused:
        return Finding("inconclusive", f"the model declined ({reply.stop_reason})")
    # In each of these cases nothing was promised, or the witness has found the cause.
    is_excused = trial.is_prompted or any(
        each.defect is reply_defects.CALL_AS_TEXT or each.subject == "may_force_tools"
        for each in trial.last.findings
    )
    if finding.defect is defects.ARGUMENTS_OFF_SCHEMA and not trial.witness.takes_strict_tools:
        is_excused = True
    if is_excused:
        return replace(finding, verdict="inconclusive", defect=None)
    return finding


def _fault(reply: ModelInvocationResult, tool: ModelTool, demand: str) -> Finding | None:
    if not reply.tool_calls:
        evidence = f"{demand} demanded a call of {tool.name}, and got {quoted(reply.output_text)}"
        return defects.CHOICE_IGNORED.found(evidence)
    for call in reply.tool_calls:
        if call.name != tool.name:
            evidence = f"{demand} demanded {tool.name}, and {quoted(call.name)} was called"
            return defects.CHOICE_IGNORED.found(evidence)
        if call.input == {}:
            evidence = "the arguments are {}, though the schema requires some"
            return reply_defects.EMPTY_ARGUMENTS.found(evidence)
        found = violations(call.input, tool.input_schema)
        if found:
            evidence = f"the arguments break the schema at {found[0]}"
            return defects.ARGUMENTS_OFF_SCHEMA.found(evidence)
    return None
