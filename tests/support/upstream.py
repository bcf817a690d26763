"""A scripted model server on loopback, which speaks chat completions and Anthropic Messages.

    upstream.script(Reply("hi"), Failure(429), lambda request: Reply(request.prompt.upper()))

Each request takes the next step, and the last step repeats. Other formats plug in by `ROUTES`.
"""

import contextlib
import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Request:
    path: str
    headers: dict
    body: Any

    @property
    def prompt(self):
        content = (self.body.get("messages") or self.body["input"])[-1].get("content", "")
        return content if isinstance(content, str) else content[-1].get("text", "")

    @property
    def tool_names(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools") or []]


@dataclass
class Reply:
    """A model's answer, written in whichever format the request used."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments) pairs
    value: Any = None  # A structured answer: a call of the last tool offered, else JSON text.
    stop: str | None = None  # "length" or "refusal"
    reasoning: str = ""
    cut: bool = False  # Drop the connection after the first piece of text.
    delay: float = 0  # Seconds before the reply.
    pace: float = 0  # Seconds between pieces of text.
    headers: dict = field(default_factory=dict)  # For a stream.

    def for_request(self, request):
        if self.value is None:
            return self
        if request.tool_names and request.path.split("?")[0].endswith(("completions", "messages")):
            return Reply(**{**vars(self), "calls": [(request.tool_names[-1], self.value)]})
        return Reply(**{**vars(self), "text": json.dumps(self.value)})

    def pieces(self, exchange):
        size = max(1, -(-len(self.text) // 4))
        for start in range(0, len(self.text), size):
            yield self.text[start : start + size]
            if self.cut:
                raise ConnectionAbortedError
            exchange.pause(self.pace)


@dataclass
class Failure:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    error: dict = field(default_factory=dict)  # More fields for the error object.

    def write(self, exchange):
        error = {"type": "api_error", "message": self.message, **self.error}
        exchange.send_json({"type": "error", "error": error}, self.status, self.headers)


@dataclass
class Raw:
    """Exactly this body: bytes, text or a JSON value."""

    body: Any
    content_type: str = "application/json"
    status: int = 200

    def write(self, exchange):
        body = self.body if isinstance(self.body, bytes | str) else json.dumps(self.body)
        data = body if isinstance(body, bytes) else body.encode()
        exchange.send_body(data, self.status, {"content-type": self.content_type})


@dataclass
class Events:
    """Exactly these server-sent events."""

    events: list

    def write(self, exchange):
        exchange.start_events()
        for event in self.events:
            exchange.send_event(event)


@dataclass
class Drip:
    """These pieces of a body, with a pause before each."""

    pieces: Any
    pace: float = 0.1
    content_type: str = "text/event-stream"

    def write(self, exchange):
        exchange.start_events(self.content_type)
        for piece in self.pieces:
            exchange.pause(self.pace)
            exchange.wfile.write(piece.encode())


class Hang:
    def write(self, exchange):
        exchange.close_connection = True
        exchange.pause(3600)


class Drop:
    def write(self, exchange):
        exchange.close_connection = True


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def write_chat_completion(exchange, request, reply):
    calls = [
        {
            "index": index,
            "id": new_id("call"),
            "type": "function",
            "function": {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)},
        }
        for index, (name, a) in enumerate(reply.calls)
    ]
    stop = {"length": "length", "refusal": "content_filter"}.get(reply.stop)
    finish = stop or ("tool_calls" if calls else "stop")
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    head = {"id": new_id("chatcmpl"), "created": 1, "model": request.body["model"]}
    extras = {"tool_calls": calls} if calls else {}
    thought = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    if not request.body.get("stream"):
        if reply.cut:
            raise ConnectionAbortedError
        message = {"role": "assistant", "content": reply.text, **thought, **extras}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        exchange.send_json(
            {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
        )
        return

    def send(delta, finish=None, **more):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        exchange.send_event({**head, "object": "chat.completion.chunk", "choices": choices, **more})

    exchange.start_events(headers=reply.headers)
    send({"role": "assistant", **thought})
    for piece in reply.pieces(exchange):
        send({"content": piece})
    if calls:
        send(extras)
    send({}, finish, usage=usage)
    exchange.send_event("[DONE]")


def write_message(exchange, request, reply):
    blocks = []
    if reply.reasoning:
        blocks.append({"type": "thinking", "thinking": reply.reasoning, "signature": "signed"})
    if reply.text:
        blocks.append({"type": "text", "text": reply.text})
    for name, arguments in reply.calls:
        blocks.append({"type": "tool_use", "id": new_id("toolu"), "name": name, "input": arguments})
    stop = {"length": "max_tokens", "refusal": "refusal"}.get(reply.stop)
    message = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": blocks,
        "stop_reason": stop or ("tool_use" if reply.calls else "end_turn"),
        "usage": {"input_tokens": 100, "output_tokens": 7},
    }
    if request.body.get("stream"):
        stream_message(exchange, message, reply)
    elif reply.cut:
        raise ConnectionAbortedError
    else:
        exchange.send_json(message)


def stream_message(exchange, message, reply):
    def send(kind, **data):
        exchange.send_event({"type": kind, **data}, name=kind)

    exchange.start_events()
    send("message_start", message={**message, "content": [], "stop_reason": None})
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start = {**block, "text": ""}
            deltas = ({"type": "text_delta", "text": piece} for piece in reply.pieces(exchange))
        elif block["type"] == "thinking":
            start = {**block, "thinking": "", "signature": ""}
            deltas = [
                {"type": "thinking_delta", "thinking": block["thinking"]},
                {"type": "signature_delta", "signature": block["signature"]},
            ]
        else:
            start = {**block, "input": {}}
            text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
            deltas = [{"type": "input_json_delta", "partial_json": text}]
        send("content_block_start", index=index, content_block=start)
        for delta in deltas:
            send("content_block_delta", index=index, delta=delta)
        send("content_block_stop", index=index)
    send("message_delta", delta={"stop_reason": message["stop_reason"]}, usage={"output_tokens": 7})
    send("message_stop")


# By the end of the request's path.
ROUTES = {"/chat/completions": write_chat_completion, "/messages": write_message}


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def pause(self, seconds):
        if seconds and self.server.stopping.wait(seconds):
            raise ConnectionAbortedError

    def send_body(self, data, status=200, headers=None):
        self.send_response(status)
        for name, value in {"content-length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def send_json(self, value, status=200, headers=None):
        headers = {"content-type": "application/json", **(headers or {})}
        self.send_body(json.dumps(value).encode(), status, headers)

    def start_events(self, content_type="text/event-stream", headers=None):
        self.close_connection = True
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("connection", "close")
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()

    def send_event(self, data, name=None):
        text = data if isinstance(data, str) else json.dumps(data)
        self.wfile.write(((f"event: {name}\n" if name else "") + f"data: {text}\n\n").encode())

    def do_GET(self):
        if self.path.endswith("/v1/models"):
            self.send_json({"data": [{"id": "scripted"}]})
        else:
            # 426 makes a client that prefers WebSocket fall back to HTTP at once.
            self.send_json({"error": "not served"}, 426 if self.headers.get("upgrade") else 404)

    do_HEAD = do_CONNECT = do_GET  # noqa: N815

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.split("?")[0]
        write = next((write for end, write in ROUTES.items() if path.endswith(end)), None)
        if write is None:
            self.send_json({"error": "not served"}, 404)
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, json.loads(data))
        step = self.server.take_step(request)
        if isinstance(step, Reply):
            self.pause(step.delay)
            write(self, request, step.for_request(request))
        else:
            step.write(self)


class Upstream(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    handler = Exchange

    def __init__(self, *steps):
        super().__init__(("127.0.0.1", 0), self.handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.requests = []
        self.stopping = threading.Event()
        self._lock = threading.Lock()
        self.script(*(steps or [Reply("Hello.")]))

    def script(self, *steps):
        self._steps = list(steps)

    def take_step(self, request):
        with self._lock:
            self.requests.append(request)
            step = self._steps.pop(0) if len(self._steps) > 1 else self._steps[0]
        return step(request) if callable(step) else step

    def stop(self):
        if not self.stopping.is_set():
            self.stopping.set()
            self.shutdown()
            self.server_close()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()
