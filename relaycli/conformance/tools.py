"""Probes of tools and schemas. Each schema demands a fresh value that the prompt does not hold."""

import secrets

from relaycli.conformance.recall import QUESTION, check_recall
from relaycli.conformance.trial import Finding, Trial, filler, fresh_code, growth, quoted
from relaycli.core.plumbing.jsontext import as_text
from relaycli.core.schemas.answer import Answer, AnswerFormat
from relaycli.core.schemas.objects import closed_object
from relaycli.core.schemas.validation import violations
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationResult,
    ModelMessage,
    ModelTool,
    ModelToolChoice,
    ToolCallPart,
    ToolResultPart,
)


def _fresh_enum() -> JsonSchema:
    return {"type": "string", "enum": [fresh_code()]}


def _tool(name: str, description: str) -> ModelTool:
    schema = closed_object(parcel={"type": "string"}, depot=_fresh_enum())
    return ModelTool(name=name, description=description, input_schema=schema)


def _parcel_tools() -> list[ModelTool]:
    return [
        _tool("track_parcel", "Find where a parcel is."),
        _tool("weigh_parcel", "Find how heavy a parcel is."),
        _tool("price_parcel", "Find what it costs to send a parcel."),
    ]


def _fault(reply: ModelInvocationResult, tool: ModelTool) -> str | None:
    """How the reply falls short of a valid call of `tool`, if it does."""
    if not reply.tool_calls:
        return f"no call of {tool.name}, but {quoted(reply.output_text)}"
    for call in reply.tool_calls:
        if call.name != tool.name:
            return f"called {quoted(call.name)} in place of {tool.name}"
        if found := violations(call.input, tool.input_schema):
            return f"the arguments break the schema at {found[0]}"
    return None


def _called(reply: ModelInvocationResult) -> Finding:
    call = reply.tool_calls[0]
    return Finding("pass", f"called {call.name} with arguments that fit its schema")


def _judge_forced(trial: Trial, reply: ModelInvocationResult, tool: ModelTool) -> Finding:
    fault = _fault(reply, tool)
    if not fault:
        return _called(reply)
    if reply.cut:
        return Finding("inconclusive", "the token limit came before the call was whole")
    if _is_prompted(trial):
        return Finding("inconclusive", f"the tool is only prompted for: {fault}")
    return Finding("fail", fault)


async def forced_tool(trial: Trial) -> Finding:
    """Check that a required tool is called, even where the prompt gives no reason to."""
    tool = _parcel_tools()[0]
    # Left to choose, a model would have no use for the tool.
    prompt = f"My parcel {fresh_code()} has arrived. Say hello."
    reply = await trial.ask(prompt, tools=[tool], tool_choice=ModelToolChoice(type="required"))
    return _judge_forced(trial, reply, tool)


async def named_tool(trial: Trial) -> Finding:
    """Check that the named tool is called, even where another would suit the prompt."""
    tools = _parcel_tools()
    # Left to choose, a model would take the first.
    choice = ModelToolChoice(type="tool", name=tools[1].name)
    reply = await trial.ask(f"Where is parcel {fresh_code()}?", tools=tools, tool_choice=choice)
    return _judge_forced(trial, reply, tools[1])


async def nested_schema(trial: Trial) -> Finding:
    """Check that arguments fit a schema with nested objects, arrays and enums."""
    item = closed_object(
        kind={"type": "string", "enum": ["cup", "plate"]}, count={"type": "integer"}
    )
    order = closed_object(
        customer=closed_object(name={"type": "string"}, address=closed_object(depot=_fresh_enum())),
        items={"type": "array", "items": item, "minItems": 1, "maxItems": 3},
        urgent={"type": "boolean"},
    )
    tool = ModelTool(name="place_order", description="Place an order.", input_schema=order)
    reply = await trial.ask(
        f"Ada orders {2 + secrets.randbelow(97)} cups and two plates. It is urgent.",
        tools=[tool],
        tool_choice=ModelToolChoice(type="tool", name=tool.name),
    )
    return _judge_forced(trial, reply, tool)


async def schema_descriptions(trial: Trial) -> Finding:
    """Check that the model is shown what a schema says of its fields. A grammar would hide it."""

    async def ask(description: str) -> tuple[ModelInvocationResult, Answer]:
        field = {"type": "string", "description": description, "maxLength": 40}
        answer = AnswerFormat(closed_object(code_word=field))
        choice = ModelToolChoice(type="tool", name=answer.tool.name)
        reply = await trial.ask("Give the code word.", tools=[answer.tool], tool_choice=choice)
        return reply, answer.read(reply)

    code = fresh_code()
    told, given = await ask(f"The code word is {code}. {filler(40)} The code word is {code}.")
    if not given.faults and code in given.text.lower():
        return Finding("pass", f"gave {code}, which only a field's description holds")
    added = growth((await ask("A word."))[0], told)
    if added and max(added) <= 0:
        return Finding(
            "fail", "descriptions are dropped: a longer one added no token to the prompt"
        )
    return Finding(
        "inconclusive", f"a description asked for {code}, and it gave {quoted(given.text)}"
    )


async def auto_tool(trial: Trial) -> Finding:
    """Check that the model can choose a tool by itself."""
    tools, code = _parcel_tools(), fresh_code()
    prompt = f"Where is parcel {code}? Use a tool to find out."
    reply = await trial.ask(prompt, tools=tools)
    fault = _fault(reply, tools[0])
    if reply.tool_calls:
        arguments = as_text(reply.tool_calls[0].input)
        if not fault and code in arguments:
            return _called(reply)
        return Finding("inconclusive", fault or f"asked about {code}, got {quoted(arguments)}")
    if f'"{tools[0].name}"' in reply.output_text and not reply.cut and not _is_prompted(trial):
        return Finding("fail", f"the call came as text: {quoted(reply.output_text)}")
    added = growth(await trial.ask(prompt), reply)
    if added and max(added) <= 0:
        return Finding("fail", "the tools were dropped: they added no token to the prompt")
    return Finding("inconclusive", str(fault))


def _is_prompted(trial: Trial) -> bool:
    return trial.runtime.capabilities().structured_tools_fidelity == "prompted"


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
    if tools and (first := await trial.ask([question], tools=tools)).tool_calls:
        asking = first.to_message()

    def messages_with(note: str) -> list[ModelMessage]:
        results = [ToolResultPart(id=c.id, name=c.name, output=note) for c in asking.tool_calls]
        return [question, asking, ModelMessage(role="tool", content=[*results])]

    return await check_recall(trial, "a tool result", messages_with, tools=tools)
