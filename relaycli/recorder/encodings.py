"""Undoing a body's `content-encoding`, so that it can be masked, matched and read."""

import sys
import zlib
from collections.abc import Callable

from relaycli.core.plumbing.limits import in_mib


class EncodingError(ValueError):
    """A body cannot be decoded, or is too large once it is."""


def decoded(body: bytes, content_encoding: str, limit: int) -> bytes:
    """Decode a body. Of one that was cut short, return as much as there is."""
    for name in reversed(content_encoding.lower().replace(",", " ").split()):
        if name not in _DECODERS:
            raise EncodingError(f"its content-encoding is {name[:20]}, which relay cannot read")
        try:
            body = _DECODERS[name](body, limit + 1)
        except Exception as error:  # Each library has an error of its own.
            raise EncodingError(f"it is not valid {name}: {error}") from None
        if len(body) > limit:
            raise EncodingError(f"it is past the limit of {in_mib(limit)} once decoded")
    return body


def _gzip(body: bytes, max_size: int) -> bytes:
    content = bytearray()
    while body and len(content) < max_size:
        member = zlib.decompressobj(zlib.MAX_WBITS | 32)
        content += member.decompress(body, max_size - len(content))
        body = member.unused_data
    return bytes(content)


def _zstd(body: bytes, max_size: int) -> bytes:
    if sys.version_info >= (3, 14):
        from compression.zstd import ZstdDecompressor
    else:
        from backports.zstd import ZstdDecompressor

    content = bytearray()
    while body and len(content) < max_size:
        frame = ZstdDecompressor()
        content += frame.decompress(body, max_size - len(content))
        body = frame.unused_data
    return bytes(content)


def _brotli(body: bytes, max_size: int) -> bytes:
    import brotli  # type: ignore[import-untyped]

    return bytes(brotli.Decompressor().process(body, output_buffer_limit=max_size))


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda body, _: body,
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _gzip,
    "br": _brotli,
    "zstd": _zstd,
}
