"""A step for `Upstream` that answers every probe as a good model on an honest server would.

It reads chat completions, Anthropic Messages and OpenAI Responses, also as the harness CLIs send
them. A flaw is a function that changes the request before the model sees it, or the reply after.
"""

import json
import re
from copy import deepcopy
from dataclasses import dataclass, replace

from tests.support.documents import number_in, sent_files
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
        or body.get("text", {}).get("format", {}).get("schema")
        or schemas_of(body).get("StructuredOutput")
        or schemas_of(body).get("next_step")
    )


def think(body, answer):
    text = text_of([body.get(part) for part in ("system", "messages", "input")])
    if files := sent_files(Request("", {}, body)):
        return Reply(number_in(files[0]))
    if schema := demanded_schema(body, text):
        value = instance_of(schema, text)
        if "tool_calls" in value:
            spoken = {"tool_calls": [], "reply": answer(text)}
            value = {**value, "reply": None} if wants_a_tool(text) else spoken
        return Reply(value=value)
    schemas, choice = schemas_of(body), body.get("tool_choice") or "auto"
    if isinstance(choice, dict):
        choice = choice.get("function", choice).get("name") or choice["type"]
    if schemas and (choice != "auto" or (answer is answer_to and wants_a_tool(text))):
        name = choice if choice in schemas else next(iter(schemas))
        return Reply(calls=[(name, instance_of(schemas[name], text))])
    words, limit = answer(text).split(" "), body.get("max_tokens") or FOR_GOOD
    pace = FOR_GOOD if len(words) > 1000 else 0.15 if len(words) > 50 else 0
    return Reply(" ".join(words[:limit]), stop="length" if len(words) > limit else None, pace=pace)


@dataclass
class Model:
    answer: object = answer_to
    before: object = unchanged  # Of the request's body.
    after: object = unchanged  # Of the `Reply`.
    counts: object = unchanged  # Of the input and output tokens.
    wire: object = unchanged  # Of each JSON object that is sent.

    def __call__(self, request):
        body = self.before(deepcopy(request.body))
        if "no-such-model" in body["model"]:
            return Failure(404, f"model {body['model']} does not exist")
        reply = self.after(think(body, self.answer))
        if not isinstance(reply, Reply):
            return reply
        read = text_of([body.get(part) for part in ("system", "messages", "input", "tools")])
        counts = self.counts((len(read.split()), max(len(reply.text.split()), 1)))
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
            value["usage"] = {name: true[name] for name in usage if name in true}
        return value


def without(*names):
    return lambda body: {name: value for name, value in body.items() if name not in names}


def rewriting(change):
    return lambda reply: replace(reply, text=change(reply.text))


def echo(request):
    return Reply(request.prompt)
