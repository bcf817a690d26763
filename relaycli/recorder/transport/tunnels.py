"""Passing on the bytes of a connection that is not recorded."""

import math
import re
from contextlib import suppress

import anyio
from anyio.abc import ByteStream

from relaycli.core.plumbing.connecting import LOST, Origin, Trust, open_http
from relaycli.recorder.transport.heads import Head

_FINAL_STATUS_LINE = re.compile(rb"(?m)^HTTP/1\.[01] [2-9]\d\d[^\r\n]*\r\n")


async def send_head(origin: Origin, head: Head, trust: Trust) -> ByteStream:
    """Send the head of a request that was read in the clear. Return the connection for the rest."""
    stream, prefix, lines = await open_http(origin, trust, tunnel=head.is_upgrade)
    head = head._replace(target=prefix + head.target, lines=[*head.lines, *lines])
    await stream.send(head.encode())
    return stream


async def splice(
    client: ByteStream, server: ByteStream, max_sent: float = math.inf, *, is_last: bool = False
) -> None:
    """Pass bytes both ways until the server has ended. The client may send `max_sent` of them.

    `is_last` tells the client to send no other request, which a server that closes may not do.
    """

    async def send_up() -> None:
        left = max_sent
        try:
            async for data in client:
                left = left - len(data)
                if left < 0:  # Its next request may be for another server.
                    break
                await server.send(data)
            else:
                await server.send_eof()
                return
        except (*LOST, NotImplementedError):  # TLS cannot be closed by halves.
            pass
        group.cancel_scope.cancel()

    async with server, anyio.create_task_group() as group:
        group.start_soon(send_up)
        with suppress(*LOST):
            async for data in server:
                if is_last:
                    data, count = _FINAL_STATUS_LINE.subn(rb"\g<0>Connection: close\r\n", data, 1)
                    is_last = not count and data.startswith(b"HTTP/1.1 100")
                await client.send(data)
        group.cancel_scope.cancel()
