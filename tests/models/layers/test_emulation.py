import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli.core.errors import IncompleteAnswerError, ModelInvocationError, UnstructuredReplyError
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.schemas.plain import plain_schema
from relaycli.core.schemas.strict import StrictSchema
from relaycli.core.schemas.validation import schema_fault, violations
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.backends.fake import FakeModelRuntime
from relaycli.models.backends.harness.codex_schema import check_output_schema
from relaycli.models.layers.emulation import Emulation
from tests.support.strategies import json_values

pytestmark = pytest.mark.anyio

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def record(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


def reply(text="", **fields):
    return ModelInvocationResult(provider="p", model="m", output_text=text, **fields)


def filled(value, **fields):
    return reply(tool_calls=[{"id": "same", "name": "any", "input": value}], **fields)


def request(**fields):
    return ModelInvocationRequest(messages=[{"role": "user", "content": "hi"}], **fields)


def forcing(schema):
    tool = {"name": "answer", "inputSchema": schema}
    return request(tools=[tool], tool_choice={"type": "tool", "name": "answer"})


def with_own_item(item):
    return {**record("item", item={"$ref": "#/$defs/Item"}), "$defs": {"Item": item}}


TOOLS = [
    {"name": "say", "description": "Say it.", "inputSchema": with_own_item(TEXT)},
    {"name": "count", "inputSchema": with_own_item(record(n=NUMBER))},
]
TREE = record("name", name=TEXT, children={"type": "array", "items": {"$ref": "#"}})
CAT, DOG = record("lives", lives=NUMBER, toy=TEXT), record("breed", breed=TEXT, toy=TEXT)

# The schema, a value of it, and that value as the strict form has it.
SCHEMAS = {
    "optional": (record("a", a=TEXT, b=NUMBER), {"a": "x"}, {"a": "x", "b": None}),
    "nullable": (record(a={"type": ["string", "null"]}), {"a": None}, {"a": None}),
    "optional enum": (record(a={"enum": ["x", 1]}, b={"const": 2}), {"a": 1}, {"a": 1, "b": None}),
    "no type": ({"properties": {"a": {"items": NUMBER}}}, {"a": [1]}, {"a": [1]}),
    "unknown keywords": (
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "x-foo": 1,
            **record("a", a={**TEXT, "format": "odd", "pattern": "(?=x)", "not": {"const": ""}}),
        },
        {"a": "x"},
        {"a": "x"},
    ),
    "fields named as keywords": (
        record("type", type=TEXT, **{"$ref": TEXT}),
        {"type": "x"},
        {"type": "x", "$ref": None},
    ),
    "free-form": (record("a", a={"type": "object"}), {"a": {"k": None}}, {"a": '{"k": null}'}),
    "any value": (record("a", a={}, b=True), {"a": "7"}, {"a": '"7"', "b": None}),
    "map at the root": (
        {"type": "object", "additionalProperties": NUMBER},
        {"k": 1},
        {"value": '{"k": 1}'},
    ),
    "pattern properties": (
        record("a", a={"patternProperties": {"^k": NUMBER}, "additionalProperties": False}),
        {"a": {"k1": 1}},
        {"a": '{"k1": 1}'},
    ),
    "tuple": (
        record("a", a={"type": "array", "prefixItems": [TEXT, NUMBER], "items": False}),
        {"a": ["x", 1]},
        {"a": '["x", 1]'},
    ),
    "text or map": (
        record("a", a={"anyOf": [TEXT, {"type": "object"}]}),
        {"a": "{}"},
        {"a": '"{}"'},
    ),
    "required but unlisted": (record("a", "b", a=TEXT), {"a": "x", "b": 1}, {"a": "x", "b": "1"}),
    "recursive": (
        TREE,
        {"name": "a", "children": [{"name": "b"}]},
        {"name": "a", "children": [{"name": "b", "children": None}]},
    ),
    "root reference": (
        {"$ref": "#/definitions/a~1b", "definitions": {"a/b": CAT}},
        {"lives": 9},
        {"lives": 9, "toy": None},
    ),
    "anchor": (
        {**record(a={"$ref": "#n"}), "$defs": {"N": {"$anchor": "n", **NUMBER}}},
        {},
        {"a": None},
    ),
    "allOf": (
        {"allOf": [CAT, {"$ref": "#/$defs/Dog"}], "$defs": {"Dog": DOG}},
        {"lives": 9, "breed": "x"},
        {"lives": 9, "breed": "x", "toy": None},
    ),
    "root oneOf": (
        {"type": "object", "oneOf": [CAT, DOG]},
        {"breed": "x"},
        {"value": {"breed": "x", "toy": None}},
    ),
    "one of two fields": (
        {**record(a=TEXT, b=TEXT), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"b": "x"},
        {"value": {"a": None, "b": "x"}},
    ),
}
PLAIN_KEYWORDS = {
    *("type", "enum", "description", "properties", "required", "additionalProperties", "items"),
    *("anyOf", "$ref", "$defs"),
}
every_schema = pytest.mark.parametrize(("schema", "value", "strict"), SCHEMAS.values(), ids=SCHEMAS)


async def fill(schema, answer, **settings):
    """The schema that the back end got, and the value that its answer became."""
    inner = FakeModelRuntime([filled(answer)])
    result = await Emulation(inner, **settings).invoke(forcing(schema))
    sent = inner.requests[0].forced_tool.input_schema
    assert schema_fault(sent) is None
    assert sent["type"] == "object"
    assert {keyword for node in subschemas(sent) for keyword in node} <= PLAIN_KEYWORDS
    assert violations(answer, sent) == []
    return sent, result.tool_calls[0].input


@every_schema
async def test_any_schema_has_a_plain_form(schema, value, strict):
    assert violations(value, schema) == []
    answer = {"value": value} if schema.keys() & {"anyOf", "oneOf"} else value
    assert (await fill(schema, answer))[1] == value


@every_schema
async def test_any_schema_has_a_strict_form(schema, value, strict):
    sent, restored = await fill(schema, strict, strict_schemas=True)
    check_output_schema(sent)
    assert all(len(node) == 1 for node in subschemas(sent) if "$ref" in node)
    assert restored == value


async def test_what_is_left_out_is_told_to_the_model():
    sent, _ = await fill(record(a={**TEXT, "description": "When.", "format": "date"}), {})
    assert sent["properties"]["a"]["description"] == 'When. Also: {"format":"date"}'


@pytest.mark.parametrize("strict", [False, True])
async def test_a_reference_keeps_its_description(strict):
    schema = {**record("a", a={"$ref": "#/$defs/A", "description": "Why."}), "$defs": {"A": TEXT}}
    sent, _ = await fill(schema, {"a": "x"}, strict_schemas=strict)
    assert sent["properties"]["a"]["description"] == "Why."


@given(st.sampled_from(list(SCHEMAS.values())), json_values)
def test_any_answer_can_be_restored(case, answer):
    definitions = {}
    plain = record("a", a=plain_schema(case[0], definitions))
    assert list(StrictSchema({**plain, "$defs": definitions}).restore({"a": answer})) == ["a"]


@pytest.mark.parametrize(
    "schema", [record(a={"$ref": "#/nowhere"}), record(a={"$ref": "other.json"}), {"allOf": 3}]
)
async def test_a_broken_schema_is_refused(schema):
    with pytest.raises(ModelInvocationError) as caught:
        await Emulation(FakeModelRuntime([])).invoke(forcing(schema))
    assert caught.value.code == "INVALID_REQUEST"


async def test_a_request_without_tools_passes_through():
    inner = FakeModelRuntime([reply("hi")])
    runtime = Emulation(inner)
    assert await runtime.invoke(request()) == reply("hi")
    assert inner.requests == [request()]
    assert runtime.id == "fake"
    assert runtime.capabilities().structured_tools_fidelity == "prompted"


async def test_forced_calls_get_ids_of_their_own():
    runtime = Emulation(FakeModelRuntime([filled({}), filled({})]))
    first, second = [(await runtime.invoke(forcing(record()))).tool_calls[0] for _ in range(2)]
    assert first.name == second.name == "answer"
    assert first.id != second.id


@pytest.mark.parametrize("strict", [False, True])
async def test_a_choice_among_tools(strict):
    calls = [
        {"name": "count", "arguments": {"item": {"n": None} if strict else {}}},
        {"name": "say", "arguments": {"item": "x"}},
    ]
    envelope = {"tool_calls": calls, "reply": None}
    inner = FakeModelRuntime([filled(envelope)])
    result = await Emulation(inner, strict_schemas=strict).invoke(request(tools=TOOLS))
    assert [(call.name, call.input) for call in result.tool_calls] == [
        ("count", {"item": {}}),
        ("say", {"item": "x"}),
    ]
    assert len({call.id for call in result.tool_calls}) == 2
    tool = inner.requests[0].forced_tool
    assert "Say it." in tool.description
    assert violations(envelope, tool.input_schema) == []
    swapped = {"tool_calls": [{**calls[1], "name": "count"}], "reply": None}
    assert violations(swapped, tool.input_schema)


async def test_required_leaves_no_room_for_a_reply():
    inner = FakeModelRuntime([filled({"tool_calls": [{"name": "say", "arguments": {}}]})])
    await Emulation(inner).invoke(request(tools=TOOLS, tool_choice={"type": "required"}))
    assert violations({"tool_calls": []}, inner.requests[0].forced_tool.input_schema)


async def test_only_the_reply_is_streamed():
    class Streaming(FakeModelRuntime):
        async def invoke(self, request, options):
            if options.on_text:
                options.on_text('{"tool_calls": [')
            return await super().invoke(request)

    runtime, pieces = Emulation(Streaming([filled({"tool_calls": [], "reply": "Noon."})])), []
    result = await runtime.invoke(
        request(tools=TOOLS), ModelInvocationOptions(on_text=pieces.append)
    )
    assert result.output_text == "Noon."
    assert result.tool_calls == []
    assert pieces == ["Noon."]


async def test_prose_in_place_of_the_envelope_is_the_reply():
    class Prosaic(FakeModelRuntime):
        async def invoke(self, request, options):
            raise UnstructuredReplyError("not JSON", reply("Noon."), retryable=True)

    assert (await Emulation(Prosaic([])).invoke(request(tools=TOOLS))).output_text == "Noon."


async def test_a_cut_envelope_calls_nothing():
    inner = FakeModelRuntime([filled('{"tool_calls": [{"na', stop_reason="length")])
    result = await Emulation(inner).invoke(request(tools=TOOLS))
    assert result.cut is True
    assert result.output_text == ""
    assert result.tool_calls == []


@pytest.mark.parametrize("answer", [[], {"other": 1}, {"reply": 7}, {"tool_calls": [{"name": 1}]}])
async def test_an_answer_that_is_no_envelope_fails(answer):
    with pytest.raises(IncompleteAnswerError):
        await Emulation(FakeModelRuntime([filled(answer)])).invoke(request(tools=TOOLS))


@pytest.mark.parametrize(
    ("since", "is_answered"), [([], True), ([{"role": "user", "content": "Again."}], False)]
)
async def test_a_reply_beside_a_call_counts_only_if_that_call_has_just_been_made(
    since, is_answered
):
    call = {"name": "say", "arguments": {"item": "x"}}
    made = {"type": "tool-call", "id": "1", "name": "say", "input": {"item": "x"}}
    history = [{"role": "assistant", "content": [made]}, *since]
    inner = FakeModelRuntime([filled({"tool_calls": [call], "reply": "Said."})])
    result = await Emulation(inner).invoke(ModelInvocationRequest(messages=history, tools=TOOLS))
    assert (result.output_text, len(result.tool_calls)) == (
        ("Said.", 0) if is_answered else ("", 1)
    )
