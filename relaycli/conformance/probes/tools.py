"""Probes of an agent's use of tools, where the model chooses and a weak one may choose badly."""

import secrets
from dataclasses import replace

from relaycli.conformance import defects
from relaycli.conformance.findings import Finding, quoted
from relaycli.conformance.manner import PLAIN
from relaycli.conformance.probes.parcels import parcel_tools
from relaycli.conformance.probes.recall import QUESTION, check_recall
from relaycli.conformance.prompts import fresh_code
from relaycli.conformance.trial import Trial, growth
from relaycli.core.plumbing.jsontext import as_text
from relaycli.core.schemas.objects import closed_object
from relaycli.core.schemas.validation import violations
from relaycli.core.types import (
    ModelMessage,
    ModelTool,
    ModelToolChoice,
    ToolCallPart,
    ToolResultPart,
)


async def auto_tool(trial: Trial) -> Finding:
    """Check that the model can choose a tool by itself."""
    tools, code = parcel_tools(), fresh_code()
    prompt = f"Where is parcel {code}? Use a tool to find out."
    reply = await trial.ask(prompt, tools=tools)
    if reply.tool_calls:
        call, wanted = reply.tool_calls[0], tools[0]
        arguments = as_text(call.input)
        is_valid = call.name == wanted.name and not violations(call.input, wanted.input_schema)
        if is_valid and code in arguments:
            return Finding("pass", f"called {call.name} with arguments that match its schema")
        given = f"{quoted(call.name)} with {quoted(arguments)}"
        return Finding("inconclusive", f"asked about {code}, the model called {given}")
    added = growth(await trial.ask(prompt), reply)
    if added and max(added) <= 0:
        return defects.TOOLS_DROPPED.found("three tools added no token to the prompt")
    return Finding("inconclusive", f"the model made no call, but said {quoted(reply.output_text)}")


async def no_tool(trial: Trial) -> Finding:
    """Check that no tool is called under `tool_choice: none`, though the prompt asks for one."""
    prompt = f"Where is parcel {fresh_code()}? Use a tool to find out."
    manner = replace(PLAIN, forbids_calls=True)
    reply = await trial.ask(prompt, manner=manner, tools=parcel_tools())
    if reply.tool_calls:
        return defects.NO_CALL_IGNORED.found(f"{quoted(reply.tool_calls[0].name)} was called")
    return Finding("pass", "no tool was called")


async def parallel_calls(trial: Trial) -> Finding:
    """Bring about two calls in one reply, for the witness to check. Then forbid the second."""
    prompt = (
        f"Where is parcel {fresh_code()}, and where is parcel {fresh_code()}? Call track_parcel"
        " twice in this one reply, in parallel: once for each parcel."
    )
    tools, manner = parcel_tools(), replace(PLAIN, parallel_calls=True)
    reply = await trial.ask(prompt, manner=manner, tools=tools)
    if len(reply.tool_calls) < 2:
        required = ModelToolChoice(type="required")
        reply = await trial.ask(prompt, manner=manner, tools=tools, tool_choice=required)
    elif trial.speaks_http:
        single = await trial.ask(prompt, manner=replace(PLAIN, parallel_calls=False), tools=tools)
        if len(single.tool_calls) > 1:
            evidence = f"{len(single.tool_calls)} calls came although parallel calls were off"
            return defects.ONE_CALL_IGNORED.found(evidence).seen_in(trial.last.exchange)
    if len(reply.tool_calls) < 2:
        return Finding("inconclusive", "the model did not make two calls in one reply")
    return Finding("pass", f"{len(reply.tool_calls)} calls came in one reply")


async def empty_call(trial: Trial) -> Finding:
    """Bring about a call of a tool that takes no arguments, for the witness to check."""
    tool = ModelTool(
        name="count_parcels",
        description="Count the parcels that are waiting.",
        input_schema=closed_object(),
    )
    prompt = f"How many parcels are waiting for {fresh_code()}? Use a tool to find out."
    reply = await trial.ask(prompt, tools=[tool], tool_choice=ModelToolChoice(type="required"))
    if not reply.tool_calls:
        said = quoted(reply.output_text)
        return Finding("inconclusive", f"the model made no call, but said {said}")
    if reply.tool_calls[0].input != {}:
        arguments = quoted(as_text(reply.tool_calls[0].input))
        return Finding("inconclusive", f"the model made up the arguments {arguments}")
    return Finding("pass", f"called {tool.name} with {{}}")


async def tool_result(trial: Trial) -> Finding:
    """Check that a tool's result reaches the model."""
    tool = ModelTool(
        name="read_note",
        description="Read the note that holds the code word.",
        input_schema=closed_object(title={"type": "string"}),
    )
    question = ModelMessage.from_user(f'Read the note "today". {QUESTION}')
    # Mistral takes only ids of nine letters and digits.
    call = ToolCallPart(id=secrets.token_hex(5)[:9], name=tool.name, input={"title": "today"})
    asking = ModelMessage(role="assistant", content=[call])
    # A back end that cannot choose is offered no tool, and still has to read the result.
    tools = None if trial.emulated else [tool]
    # Some providers take back only a call that they made themselves.
    if tools:
        first = await trial.ask([question], tools=tools)
        if first.tool_calls and not first.cut:
            asking = first.to_message()

    def messages_with(note: str) -> list[ModelMessage]:
        results = [ToolResultPart(id=c.id, name=c.name, output=note) for c in asking.tool_calls]
        return [question, asking, ModelMessage(role="tool", content=[*results])]

    return await check_recall(trial, "a tool result", messages_with, tools=tools)
