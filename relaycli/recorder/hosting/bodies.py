"""Reading a request's body, within the limit."""

from starlette.requests import Request

from relaycli.core.plumbing.limits import MAX_INPUT_BYTES, in_mib
from relaycli.models.wire.serving import ApiError


async def read_body(request: Request) -> bytes:
    """Read a request's body, or raise `ApiError` as soon as it is known to be too large."""
    _check_size(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        size = size + len(chunk)
        _check_size(size)
    return b"".join(chunks)


async def wait_for_disconnect(request: Request) -> None:
    """Return when the client leaves. The body must have been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _check_size(size: int) -> None:
    if size > MAX_INPUT_BYTES:
        message = f"The request is past the limit of {in_mib(MAX_INPUT_BYTES)}"
        raise ApiError(413, "request_too_large", message)
