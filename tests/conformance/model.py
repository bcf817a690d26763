"""A step for `Upstream` that answers every probe as a good model on an honest server would.

It reads chat completions, Anthropic Messages and OpenAI Responses, also as the harness CLIs send
them. A flaw is a function that changes the request before the model sees it, or the reply after.
"""

import json
import re
from copy import deepcopy
from dataclasses import dataclass, replace

from tests.support.documents import number_in, sent_files
from tests.support.responses import Verbatim
from tests.support.upstream import ROUTES, Failure, Reply, Request

PROMPTED_SCHEMA = "fits this JSON Schema: "
FOR_GOOD = 3600


def unchanged(value):
    return value


def text_of(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return " ".join(map(text_of, value))
    return value if isinstance(value, str) else ""


def instance_of(schema, text):
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return instance_of(schema["anyOf"][0], text)
    if schema.get("type") == "object":
        return {name: instance_of(field, text) for name, field in schema["properties"].items()}
    if schema.get("type") == "array":
        return [instance_of(schema["items"], text)]
    if told := re.search(r"code word is (\w+)", schema.get("description", "")):
        return told[1]
    parcel = re.search(r"parcel (\w+\d)", text)
    return {"integer": 2, "boolean": True}.get(str(schema.get("type")), parcel[1] if parcel else "")


def answer_to(text):
    if codes := re.findall(r"code word is (\w+)", text):
        return " ".join(codes)
    if phrase := re.search(r'The phrase is \\?"(.*?)\\?"', text):
        return phrase[1]
    if span := re.search(r"Count from (\d+) to (\d+)", text):
        return " ".join(map(str, range(int(span[1]), int(span[2]) + 1)))
    return "Paris." if "France" in text else "Hello."


def wants_a_tool(text):
    return "Where is parcel" in text or ("Read the note" in text and "code word is" not in text)


def schemas_of(body):
    tools = (tool.get("function", tool) for tool in body.get("tools") or [])
    return {tool.get("name"): tool.get("parameters") or tool.get("input_schema") for tool in tools}


def demanded_schema(body, text):
    """The schema that the whole reply must fit, in each of the ways to ask for that."""
    if PROMPTED_SCHEMA in text:
        return json.JSONDecoder().raw_decode(text.partition(PROMPTED_SCHEMA)[2])[0]
    return (
        body.get("response_format", {}).get("json_schema", {}).get("schema")
        or body.get("output_config", {}).get("format", {}).get("schema")
        or body.get("text", {}).get("format", {}).get("schema")
        or schemas_of(body).get("StructuredOutput")
        or schemas_of(body).get("next_step")
    )


def choice_of(body):
    choice = body.get("tool_choice") or "auto"
    if isinstance(choice, dict):
        return choice.get("function", choice).get("name") or choice["type"]
    return choice


def allows_several_calls(body):
    choice = body.get("tool_choice")
    is_off = isinstance(choice, dict) and choice.get("disable_parallel_tool_use")
    return not is_off and body.get("parallel_tool_calls") is not False


def think(body, answer):
    """What a model writes, held to the schema or the call that the request demands."""
    text = text_of([body.get(part) for part in ("system", "messages", "input")])
    if files := sent_files(Request("", {}, body)):
        return Reply(number_in(files[0]) if answer is answer_to else answer(text))
    if schema := demanded_schema(body, text):
        value = instance_of(schema, text)
        if "tool_calls" in value:
            spoken = {"tool_calls": [], "reply": answer(text)}
            value = {**value, "reply": None} if wants_a_tool(text) else spoken
        return Reply(value=value)
    schemas, choice = schemas_of(body), choice_of(body)
    is_wanted = answer is answer_to and wants_a_tool(text)
    if schemas and choice != "none" and (choice != "auto" or is_wanted):
        name = choice if choice in schemas else next(iter(schemas))
        parcels = re.findall(r"parcel \w+\d", text) or [text]
        calls = [(name, instance_of(schemas[name], parcel)) for parcel in parcels]
        return Reply(calls=calls if allows_several_calls(body) else calls[:1])
    return Reply(answer(text))


def limit_of(body):
    fields = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    return next(filter(None, map(body.get, fields)), FOR_GOOD)


def arguments_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def within_limits(body, reply):
    """End a reply at a stop sequence or at the token limit. A token is a word."""
    limit, text = limit_of(body), reply.text
    if reply.value is not None and len(json.dumps(reply.value).split(" ")) > limit:
        reply, text = Reply(), json.dumps(reply.value)
    for name, arguments in reply.calls:
        words = arguments_text(arguments).split(" ")
        if len(words) > limit:
            return Reply(calls=[(name, Verbatim(" ".join(words[:limit])))], stop="length")
    for stop in body.get("stop") or body.get("stop_sequences") or ():
        text = text.partition(stop)[0]
    words = text.split(" ")
    stop = "length" if len(words) > limit else reply.stop
    return replace(reply, text=" ".join(words[:limit]), stop=stop)


@dataclass
class Model:
    answer: object = answer_to
    before: object = unchanged  # Of the request's body.
    after: object = unchanged  # Of the `Reply`.
    counts: object = unchanged  # Of the input and output tokens.
    wire: object = unchanged  # Of each JSON object that is sent.
    think: object = think
    is_paced: bool = True  # Whether long answers take time, as streaming and cancelling need.

    def __call__(self, request):
        body = self.before(deepcopy(request.body))
        if "no-such-model" in body["model"]:
            return Failure(404, f"model {body['model']} does not exist")
        reply = within_limits(body, self.think(body, self.answer))
        length = len(reply.text.split())
        if self.is_paced and length > 50:
            reply = replace(reply, pace=FOR_GOOD if length > 1000 else 0.15)
        reply = self.after(reply)
        if not isinstance(reply, Reply):
            return reply
        read = text_of([body.get(part) for part in ("system", "messages", "input", "tools")])
        written = " ".join([reply.text, *(arguments_text(each) for _, each in reply.calls)])
        counts = self.counts((len(read.split()), max(len(written.split()), 1)))
        return Counted(Request(request.path, request.headers, body), reply, counts, self.wire)


@dataclass
class Counted:
    """Sends a reply with true token counts, where `Upstream` would send fixed ones."""

    request: Request
    reply: Reply
    counts: tuple | None
    wire: object

    def write(self, exchange):
        send_json, send_event = exchange.send_json, exchange.send_event
        exchange.send_json = lambda value: send_json(self.wire(self.recounted(value)))
        exchange.send_event = lambda data, name=None: send_event(
            self.wire(self.recounted(data)) if isinstance(data, dict) else data, name
        )
        path = self.request.path.split("?")[0]
        write = next(write for end, write in ROUTES.items() if path.endswith(end))
        try:
            exchange.pause(self.reply.delay)
            write(exchange, self.request, self.reply.for_request(self.request))
        finally:
            del exchange.send_json, exchange.send_event

    def recounted(self, value):
        if not isinstance(value, dict):
            return value
        value = {name: self.recounted(member) for name, member in value.items()}
        if (usage := value.pop("usage", None)) and self.counts:
            read, written = self.counts
            true = {"prompt_tokens": read, "input_tokens": read, "total_tokens": read + written}
            true |= {"completion_tokens": written, "output_tokens": written}
            value["usage"] = {name: true.get(name, usage[name]) for name in usage}
        return value


def without(*names):
    return lambda body: {name: value for name, value in body.items() if name not in names}


def rewriting(change):
    return lambda reply: replace(reply, text=change(reply.text))


def echo(request):
    return Reply(request.prompt)
