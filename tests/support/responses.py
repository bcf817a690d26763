"""The OpenAI Responses format, as OpenAI writes it. Importing this teaches it to `Upstream`."""

import itertools
import json

from tests.support.upstream import ROUTES, Failure, new_id

USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 30},
    "output_tokens": 7,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 107,
}
NO_TOOLS_ON_CHAT = (
    "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions."
    " To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}


class Verbatim(str):
    """A function's arguments as the server is to write them, whether or not they are JSON."""


def call_item(name, arguments):
    """A dotted name has a namespace, and arguments in a string are for a free-form tool."""
    namespace, _, name = name.rpartition(".")
    item = {"id": new_id("fc"), "call_id": new_id("call"), "name": name, "status": "completed"}
    if namespace:
        item["namespace"] = namespace
    if isinstance(arguments, Verbatim):
        return {**item, "type": "function_call", "arguments": arguments}
    if isinstance(arguments, str):
        return {**item, "type": "custom_tool_call", "input": arguments}
    return {**item, "type": "function_call", "arguments": json.dumps(arguments)}


def write_response(exchange, request, reply):
    def send(kind, **data):
        if streams:
            exchange.send_event({"type": kind, "sequence_number": next(numbers), **data}, name=kind)
        elif kind in ("response.completed", "response.incomplete"):
            exchange.send_json(data["response"] | {"status": kind.partition(".")[2]})

    response = {"id": new_id("resp"), "object": "response", "model": request.body["model"]}
    response |= {"created_at": 1, "output": [], "parallel_tool_calls": True, "tools": []}
    response |= {"tool_choice": "auto", "error": None, "incomplete_details": None}
    numbers = itertools.count()
    if streams := request.body.get("stream"):
        exchange.start_events()
    send("response.created", response=response | {"status": "in_progress"})
    output = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        output.append({"type": "reasoning", "id": new_id("rs"), "summary": summary, "status": None})
        if "reasoning.encrypted_content" in request.body.get("include", ()):
            output[0]["encrypted_content"] = f"sealed {output[0]['id']}"
    if reply.text:
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": []}
        send("response.output_item.added", output_index=0, item=item | {"status": "in_progress"})
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        part = {"type": "output_text", "text": "", "annotations": []}
        send("response.content_part.added", part=part, **place)
        for piece in reply.pieces(exchange):
            send("response.output_text.delta", delta=piece, **place)
        content = [part | {"text": reply.text}]
        output.append({**item, "status": "completed", "content": content})
    output += [call_item(name, arguments) for name, arguments in reply.calls]
    for index, item in enumerate(output):
        if item["type"] == "function_call":
            send("response.output_item.added", output_index=index, item=item | {"arguments": ""})
            place = {"item_id": item["id"], "output_index": index}
            send("response.function_call_arguments.delta", delta=item["arguments"], **place)
        send("response.output_item.done", output_index=index, item=item)
    response |= {"output": output, "usage": USAGE}
    if reply.stop:
        details = {"reason": INCOMPLETE[reply.stop]}
        send("response.incomplete", response={**response, "incomplete_details": details})
    else:
        send("response.completed", response=response)


ROUTES["/responses"] = write_response


def complaint_about(body):
    """What OpenAI would say against a request to a reasoning model, if anything."""
    if unknown := body.keys() & {"messages", "max_tokens", "reasoning_effort", "seed", "stop"}:
        return f"Unknown parameter: '{min(unknown)}'."
    if "temperature" in body:
        return "Unsupported parameter: 'temperature' is not supported with this model."
    items = body["input"]
    for before, item in zip([{}, *items], items, strict=False):
        if item["type"] == "reasoning" and item.get("encrypted_content") != f"sealed {item['id']}":
            return f"Item with id '{item['id']}' not found. Items are not persisted."
        if item["type"] == "function_call" and before.get("role") == "user" and "id" in item:
            return f"Item '{item['id']}' was provided without its required 'reasoning' item."
    called, answered = (
        [item["call_id"] for item in items if item["type"] == kind]
        for kind in ("function_call", "function_call_output")
    )
    if called != answered or len(set(called)) < len(called):
        return "No tool output found for function call."
    return None


def like_gpt_6(*replies):
    """A step that gives `replies` in turn, and refuses what OpenAI refuses."""
    waiting = list(replies)

    def step(request):
        if request.path.endswith("/responses"):
            complaint = complaint_about(request.body)
        else:
            complaint = request.tool_names and NO_TOOLS_ON_CHAT
        if complaint:
            return Failure(400, complaint)
        return waiting.pop(0) if waiting[1:] else waiting[0]

    return step
