"""Gemini's format for the scripted server. Importing this module adds its routes."""

from tests.support.upstream import ROUTES

SIGNATURE = "c2lnbmVk"
USAGE = {"promptTokenCount": 100, "candidatesTokenCount": 7, "totalTokenCount": 107}


def tool_names(request):
    return [
        declaration["name"]
        for tool in request.body.get("tools") or []
        for declaration in tool.get("function_declarations") or tool["functionDeclarations"]
    ]


def response(parts, finish=None, **more):
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
    return {"candidates": [{**candidate, "finishReason": finish} if finish else candidate], **more}


def write_content(exchange, request, reply):
    calls, text = reply.calls, reply.text
    if reply.value is not None and tool_names(request):
        calls, text = [(tool_names(request)[-1], reply.value)], ""
    thoughts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
    call_parts = [{"functionCall": {"name": name, "args": args}} for name, args in calls]
    if call_parts:
        call_parts[0]["thoughtSignature"] = SIGNATURE  # Of parallel calls, only the first.
    finish = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.stop, "STOP")
    if ":streamGenerateContent" not in request.path:
        if reply.cut:
            raise ConnectionAbortedError
        parts = thoughts + ([{"text": text}] if text else []) + call_parts
        exchange.send_json(response(parts, finish, usageMetadata=USAGE))
        return
    exchange.start_events()
    if thoughts:
        exchange.send_event(response(thoughts))
    for piece in reply.pieces(exchange) if text else ():
        exchange.send_event(response([{"text": piece}]))
    exchange.send_event(response(call_parts or [{"text": ""}], finish, usageMetadata=USAGE))


ROUTES[":generateContent"] = ROUTES[":streamGenerateContent"] = write_content
