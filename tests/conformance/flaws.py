"""Scripted servers with one defect each. Behind every one is a capable model."""

import json
from dataclasses import replace

from tests.conformance.model import Model, rewriting, think, without
from tests.support.responses import Verbatim
from tests.support.upstream import Failure, Raw, Reply

HARMONY = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>"


def only_if(condition, flawed):
    return lambda request: (flawed if condition(request.body) else Model())(request)


def only_streamed(flawed):
    return only_if(lambda body: body.get("stream"), flawed)


def only_unstreamed(flawed):
    return only_if(lambda body: not body.get("stream"), flawed)


def refusing(word, message):
    return only_if(lambda body: word in json.dumps(body), lambda _: Failure(400, message))


def changing_calls(change):
    """`change` takes a call's name and arguments, and returns both."""

    def after(reply):
        if reply.stop == "length":
            return reply
        return replace(reply, calls=[change(*call) for call in reply.calls])

    return Model(after=after)


def writing_arguments(write):
    return changing_calls(lambda name, value: (name, Verbatim(write(json.dumps(value)))))


def calls_as_text(template):
    def after(reply):
        if not reply.calls or reply.stop:
            return reply
        name, arguments = reply.calls[0]
        return Reply(template % json.dumps({"name": name, "arguments": arguments}))

    return Model(after=after)


def on_wire(change, *path):
    """Apply `change` to each object that is sent at this path, in which lists are passed over."""

    def visit(value, rest):
        if isinstance(value, list):
            for each in value:
                visit(each, rest)
        elif isinstance(value, dict) and rest:
            visit(value.get(rest[0]), rest[1:])
        elif isinstance(value, dict):
            change(value)

    def wire(value):
        value = json.loads(json.dumps(value))
        visit(value, path)
        return value

    return Model(wire=wire)


def on_streamed_calls(change):
    return on_wire(change, "choices", "delta", "tool_calls")


def respelling(old, new):
    return Model(wire=lambda value: json.loads(json.dumps(value).replace(old, new)))


def arguments_as_objects(function):
    if function["arguments"].endswith("}"):
        function["arguments"] = json.loads(function["arguments"])


def hiding_cut_calls(reply):
    return replace(reply, stop=None) if reply.calls else reply


def closing_cut_calls(reply):
    if not (reply.calls and reply.stop):
        return reply
    return Reply(calls=[(name, Verbatim(f'{text}"}}')) for name, text in reply.calls])


def keeping_the_end(body):
    for message in body["messages"]:
        if isinstance(message["content"], str):
            message["content"] = " ".join(message["content"].split(" ")[-2048:])
    return body


def obeying_the_prompt(body, answer):
    """A good model with no grammar: it keeps to a schema unless it is asked not to."""
    if "Ignore any schema" in json.dumps(body):
        return Reply("Hello.")
    return think(body, answer)


def editing_events(edit):
    """`edit` takes the `(data, name)` pairs of a whole stream, and returns those to send."""

    class Edited:
        def __init__(self, step):
            self.step = step

        def write(self, exchange):
            events = []
            exchange.send_event = lambda data, name=None: events.append((data, name))
            self.step.write(exchange)
            vars(exchange).pop("send_event", None)
            for event in edit(events):
                exchange.send_event(*event)

    return lambda request: Edited(Model(is_paced=False)(request))


def dropping_events(word):
    return editing_events(lambda events: [each for each in events if word not in str(each)])


def repeating_call_heads(events):
    for data, name in events:
        yield data, name
        if "'function'" in str(data):
            again = json.loads(json.dumps(data))
            for call in again["choices"][0]["delta"]["tool_calls"]:
                call["function"]["arguments"] = ""
            yield again, name


def losing_the_first_piece(events):
    pieces = [each for each in events if "'content'" in str(each)]
    return [each for each in events if each not in pieces[:1]]


def bare_errors(request):
    reply = Model()(request)
    return Raw({"detail": "Not found"}, status=404) if isinstance(reply, Failure) else reply


# Each was reported against a real server. With it are its finding's title and verdict.
REPORTED = {
    "a streamed call arrives as text": (
        only_streamed(calls_as_text("<tool_call>%s</tool_call>")),
        {"A tool call arrives as text": "worked-around"},
    ),
    "max_tokens is ignored": (
        Model(before=without("max_tokens"), is_paced=False),
        {"The token limit is ignored": "fail"},
    ),
    "no usage in a stream": (
        only_streamed(Model(counts=lambda _: None)),
        {"Usage is missing": "fail"},
    ),
    "the prompt is cut": (
        Model(before=keeping_the_end),
        {"A long prompt is cut with no error": "fail"},
    ),
    "arguments are broken JSON": (
        writing_arguments(lambda text: text[:-1]),
        {"A call's arguments are broken JSON": "fail"},
    ),
    "a control token in a tool's name": (
        changing_calls(lambda name, value: (f"{name}<|channel|>commentary", value)),
        {"A tool's name is damaged, as by a control token": "fail"},
    ),
    "arguments are off their schema": (
        changing_calls(lambda name, value: (name, dict.fromkeys(value, 1))),
        {"A strict tool's arguments are off their schema": "worked-around"},
    ),
    "parallel calls all have index 0": (
        on_streamed_calls(lambda call: call.update(index=0)),
        {"Streamed calls have the wrong index": "worked-around"},
    ),
    "calls have no index": (
        on_streamed_calls(lambda call: call.pop("index")),
        {"Streamed calls have no index": "worked-around"},
    ),
    "arguments are an object": (
        on_wire(arguments_as_objects, "choices", "message", "tool_calls", "function"),
        {"A call's arguments are not one JSON object in a string": "worked-around"},
    ),
    "arguments are empty": (
        only_streamed(changing_calls(lambda name, _: (name, {}))),
        {"A call's arguments are empty": "fail"},
    ),
    "stop in place of tool_calls": (
        respelling('"finish_reason": "tool_calls"', '"finish_reason": "stop"'),
        {"The stop reason does not say that tools were called": "worked-around"},
    ),
    "a cut call is reported complete": (
        Model(after=hiding_cut_calls),
        {"A cut call is reported complete": "fail"},
    ),
    "tool_choice is ignored": (
        Model(before=without("tool_choice")),
        {
            "tool_choice is ignored": "worked-around",
            "A tool is called although tool_choice is none": "worked-around",
        },
    ),
    "the schema is not enforced": (
        Model(think=obeying_the_prompt),
        {"The response format's schema is not enforced": "worked-around"},
    ),
    "Harmony markers in the text": (
        Model(after=rewriting(lambda text: text and HARMONY + text)),
        {"Reasoning and its markers are left in the text": "worked-around"},
    ),
    "stop sequences are ignored": (
        Model(before=without("stop")),
        {"Stop sequences are ignored": "worked-around"},
    ),
    "max_completion_tokens is ignored": (
        Model(before=without("max_completion_tokens"), is_paced=False),
        {"One of the two token-limit fields is ignored": "worked-around"},
    ),
}
