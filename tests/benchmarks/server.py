"""A chat-completions server that costs next to nothing.

`/delay/MS/…` makes a reply wait, and `/pieces/…` streams it in 200 chunks. A request that offers
a tool or has a schema gets `VALUE`, except under `/reading/…`, where `answers.py` reads it.
`/totals` takes the count of calls and of their bytes.
Two arguments, a certificate and its key, make it speak HTTPS.
"""

import asyncio
import json
import re
import ssl
import sys
from functools import cache

from tests.benchmarks.answers import message_for

REPLY = json.dumps(
    {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [
            {
                "index": 0,
                "message": {"role": "assistant", "content": "Hello."},
                "finish_reason": "stop",
            }
        ],
        "usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11},
    }
).encode()
CHUNK = REPLY.replace(b'"message"', b'"delta"').replace(b'completion"', b'completion.chunk"')
EVENTS = b"data: %b\n\ndata: [DONE]\n\n" % CHUNK
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n"
NOT_FOUND = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"
WHOLE = HEAD % (b"application/json", len(REPLY)) + REPLY
STREAMED = HEAD % (b"text/event-stream", len(EVENTS)) + EVENTS
PIECE = CHUNK.partition(b', "finish_reason"')[0].replace(b'"role": "assistant", ', b"") + b"}]}"
PIECES = [b"data: %b\n\n" % PIECE.replace(b"Hello.", b" word%d" % n) for n in range(199)]
IN_PIECES = [
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
    *(b"%x\r\n%b\r\n" % (len(each), each) for each in [*PIECES, EVENTS, b""]),
]
VALUE = json.dumps({"label": "billing"})
totals = [0, 0]


@cache
def structured(tool, is_streamed):
    call = {"index": 0, "id": "c", "type": "function"}
    call["function"] = {"name": tool.decode(), "arguments": VALUE}
    said = f'null, "tool_calls": {json.dumps([call])}' if tool else json.dumps(VALUE)
    body = (EVENTS if is_streamed else REPLY).replace(b'"Hello."', said.encode())
    return HEAD % (b"text/event-stream" if is_streamed else b"application/json", len(body)) + body


def read_and_answer(body):
    request = json.loads(body)
    message = message_for(request)
    is_streamed = request.get("stream")
    choice = {"index": 0, "delta" if is_streamed else "message": message}
    choice["finish_reason"] = "tool_calls" if "tool_calls" in message else "stop"
    tokens = len(body) // 4
    usage = {"prompt_tokens": tokens, "completion_tokens": 60, "total_tokens": tokens + 60}
    reply = json.loads(CHUNK if is_streamed else REPLY) | {"choices": [choice], "usage": usage}
    said = json.dumps(reply).encode()
    if not is_streamed:
        return HEAD % (b"application/json", len(said)) + said
    events = b"data: %b\n\ndata: [DONE]\n\n" % said
    return HEAD % (b"text/event-stream", len(events)) + events


def reply_to(head, body):
    if not head.startswith(b"POST"):
        return [NOT_FOUND]
    if b"/totals" in head:
        said, totals[:] = json.dumps(totals).encode(), [0, 0]
        return [HEAD % (b"application/json", len(said)) + said]
    totals[:] = totals[0] + 1, totals[1] + len(body)
    if b"/pieces/" in head:
        return IN_PIECES
    if b"/reading/" in head:
        return [read_and_answer(body)]
    is_streamed = bool(re.search(rb'"stream": ?true', body))
    if tool := re.search(rb'"function": ?\{"name": ?"(\w+)"|"response_format"()', body):
        return [structured(tool[1] or b"", is_streamed)]
    return [STREAMED if is_streamed else WHOLE]


async def answer(reader, writer):
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            size = re.search(rb"(?i)content-length: *(\d+)", head)
            body = await reader.readexactly(int(size[1]) if size else 0)
            if delay := re.search(rb"/delay/(\d+)", head):
                await asyncio.sleep(int(delay[1]) / 1000)
            for piece in reply_to(head, body):
                writer.write(piece)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    if tls := sys.argv[1:] and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER):
        tls.load_cert_chain(*sys.argv[1:])
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=512, ssl=tls or None)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
