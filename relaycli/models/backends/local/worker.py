"""The child process that holds a local model: `python -m` this module, with MODEL and FOLDER.

It reads one request a line, as the arguments of a mistralrs `ChatCompletionRequest`, and writes
one event a line. The start and each request end with an `end` event or an `error` event.
"""

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.backends.local.model_files import find_model, sees_images

_Emit = Callable[..., None]


def main(model: str, base: str) -> None:
    """Load the model, then answer requests until stdin closes."""
    # The events get the pipe to themselves, whatever the libraries print.
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def emit(kind: str, **fields: object) -> None:
        events.write(json.dumps({"kind": kind, **fields}) + "\n")

    def emit_error(error: ModelInvocationError) -> None:
        fields = ("code", "message", "retryable", "unreachable")
        emit("error", error={name: getattr(error, name) for name in fields})

    try:
        runner, has_vision = _load(model, Path(base), emit)
    except ModelInvocationError as error:
        emit_error(error)
        return
    emit("end", has_vision=has_vision)
    for line in sys.stdin:
        try:
            _answer(runner, json.loads(line), emit)
        except ModelInvocationError as error:
            emit_error(error)


def _load(model: str, base: Path, emit: _Emit) -> tuple[Any, bool]:
    try:
        import mistralrs
    except ImportError as error:
        raise ModelInvocationError(
            "PROVIDER_UNAVAILABLE",
            f"The local provider needs mistralrs, which cannot be imported ({error}). It is built "
            "for Linux on x86-64 and ARM, and for Apple silicon. Elsewhere, try ollama:MODEL.",
            retryable=False,
        ) from error
    # Unwinding lets a download remove its partial file. Native code would not run the handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        folder = find_model(model, base, lambda done, size: emit("download", done=done, total=size))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        emit("load")
        has_vision = sees_images(folder)
        kind: Any = mistralrs.Which.MultimodalPlain if has_vision else mistralrs.Which.Plain
        return mistralrs.Runner(kind(model_id=str(folder)), token_source="none"), has_vision
    except (OSError, ValueError) as error:
        raise ModelInvocationError("RUNTIME_FAILURE", f"Cannot load {model}: {error}") from error


def _answer(runner: Any, arguments: JsonObject, emit: _Emit) -> None:
    # The engine misses a stop sequence that is a token itself and comes inside another token.
    stops = arguments.get("stop_seqs") or []
    held = ""
    for chunk in _chunks(runner, arguments):
        choice = chunk.choices[0]
        held += choice.delta.content or ""
        found = [held.index(stop) for stop in stops if stop in held]
        finish = "stop" if found else choice.finish_reason
        # The tail is held back, since it may be the start of a stop sequence.
        tail = 0 if finish else max(map(len, stops), default=0)
        end = min(found) if found else max(len(held) - tail, 0)
        emit("chunk", text=held[:end], reasoning=choice.delta.reasoning_content or "")
        held = held[end:]
        if finish in ("error", "canceled"):
            break
        if finish:
            counts = chunk.usage and {
                "input_tokens": chunk.usage.prompt_tokens,
                "output_tokens": chunk.usage.completion_tokens,
                "total_tokens": chunk.usage.total_tokens,
            }
            emit("end", stop_reason=finish, usage=counts or {})
            return
    raise ModelInvocationError("RUNTIME_FAILURE", "The local model broke off its answer")


def _chunks(runner: Any, arguments: JsonObject) -> Iterator[Any]:
    from mistralrs import ChatCompletionRequest

    began = False
    try:
        request = ChatCompletionRequest(model="default", stream=True, **arguments)
        for chunk in runner.send_chat_completion_request(request):
            began = True
            yield chunk
    except (TypeError, ValueError, OverflowError) as error:
        if began:
            message = f"The local model failed: {error}"
            raise ModelInvocationError("RUNTIME_FAILURE", message) from error
        message = f"The local model refused the request: {error}"
        if "sequence length is greater" in message:
            limit = runner.max_sequence_length()
            message = f"The prompt is longer than this model's context of {limit:,} tokens."
        raise ModelInvocationError("INVALID_REQUEST", message) from error


if __name__ == "__main__":
    main(*sys.argv[1:])
