"""A chat-completions server that costs next to nothing.

`/delay/MS/…` makes a reply wait, and `/pieces/…` streams it in 200 chunks.
"""

import asyncio
import json
import re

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
WHOLE = HEAD % (b"application/json", len(REPLY)) + REPLY
STREAMED = HEAD % (b"text/event-stream", len(EVENTS)) + EVENTS
PIECE = CHUNK.partition(b', "finish_reason"')[0].replace(b'"role": "assistant", ', b"") + b"}]}"
PIECES = [b"data: %b\n\n" % PIECE.replace(b"Hello.", b" word%d" % n) for n in range(199)]
IN_PIECES = [
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
    *(b"%x\r\n%b\r\n" % (len(each), each) for each in [*PIECES, EVENTS, b""]),
]


async def answer(reader, writer):
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            size = int(re.search(rb"(?i)content-length: *(\d+)", head)[1])
            body = await reader.readexactly(size)
            if delay := re.search(rb"/delay/(\d+)", head):
                await asyncio.sleep(int(delay[1]) / 1000)
            if b"/pieces/" in head:
                for piece in IN_PIECES:
                    writer.write(piece)
            else:
                writer.write(STREAMED if re.search(rb'"stream": ?true', body) else WHOLE)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=512)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
