"""Opening images and documents in a subprocess with limits, since anyone may have written them."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from relaycli.core.errors import UsageError
from relaycli.core.extras import require_extra
from relaycli.core.plumbing.limits import MAX_DOCUMENT_MEMORY_BYTES, MAX_DOCUMENT_SECONDS
from relaycli.core.plumbing.worker import Worker, WorkerError

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

_WORKER = Worker(cpu_seconds=MAX_DOCUMENT_SECONDS, memory_bytes=MAX_DOCUMENT_MEMORY_BYTES)


def in_subprocess(
    name: object, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments
) -> _Result:
    """Call a function that opens the file `name`. Raise `UsageError` with the cause if it fails."""
    require_extra("documents")
    try:
        return _WORKER.call(function, *arguments)
    except WorkerError as error:
        raise UsageError(f"Cannot read {name}: {error}") from None
