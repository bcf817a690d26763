"""The OpenAI Responses format, which Codex speaks. Importing this teaches it to `Upstream`."""

import json

from tests.support.upstream import ROUTES, new_id

USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 30},
    "output_tokens": 7,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 107,
}
INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}


def call_item(name, arguments):
    """A dotted name has a namespace, and arguments in a string are for a free-form tool."""
    namespace, _, name = name.rpartition(".")
    item = {"id": new_id("fc"), "call_id": new_id("call"), "name": name, "status": "completed"}
    if namespace:
        item["namespace"] = namespace
    if isinstance(arguments, str):
        return {**item, "type": "custom_tool_call", "input": arguments}
    return {**item, "type": "function_call", "arguments": json.dumps(arguments)}


def write_response(exchange, request, reply):
    def send(kind, **data):
        exchange.send_event({"type": kind, **data}, name=kind)

    response = {"id": new_id("resp"), "object": "response", "model": request.body["model"]}
    exchange.start_events()
    send("response.created", response=response)
    output = []
    if reply.text:
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": []}
        send("response.output_item.added", output_index=0, item=item)
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        for piece in reply.pieces(exchange):
            send("response.output_text.delta", delta=piece, **place)
        output.append({**item, "content": [{"type": "output_text", "text": reply.text}]})
    output += [call_item(name, arguments) for name, arguments in reply.calls]
    for index, item in enumerate(output):
        send("response.output_item.done", output_index=index, item=item)
    response |= {"output": output, "usage": USAGE}
    if reply.stop:
        details = {"reason": INCOMPLETE[reply.stop]}
        send("response.incomplete", response={**response, "incomplete_details": details})
    else:
        send("response.completed", response=response)


ROUTES["/responses"] = write_response
