"""The child process that holds a local model.

`python -m` this module, with MODEL, FOLDER and QUANTIZATION, which may be empty. It reads one
request a line, and writes one event a line. The start and each request end with an `end` event or
an `error` event. An `end` with `is_spent` asks for a new process.
"""

import json
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.system.processes import machine_memory, peak_memory
from relaycli.models.backends.local.grammar import whole_grammar
from relaycli.models.backends.local.model_files import find_model
from relaycli.models.backends.local.prepared import PreparedWeights, usual_quantization

if TYPE_CHECKING:
    from relaycli.models.backends.local.engine import Engine
    from relaycli.models.backends.local.forms import FormFiller

_Emit = Callable[..., None]

_MOST_GROWTH_BYTES = 4 << 30


def main(model: str, base: str, quantization: str) -> None:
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
        engine = _load(model, Path(base), quantization, emit)
    except ModelInvocationError as error:
        emit_error(error)
        return
    if engine is None:
        emit("end", is_spent=True)
        return
    from relaycli.models.backends.local.forms import FormFiller

    filler, most_memory = FormFiller(engine), peak_memory() + _allowed_growth()
    emit("end", has_vision=engine.has_vision)
    for line in sys.stdin:
        try:
            ending = _answer(engine, filler, json.loads(line), emit)
            emit("end", **ending, is_spent=peak_memory() > most_memory)
        except ModelInvocationError as error:
            emit_error(error)


def _load(model: str, base: Path, quantization: str, emit: _Emit) -> "Engine | None":
    """Load the model, or only prepare it: a new process is then rid of the memory that took."""
    try:
        from relaycli.models.backends.local.engine import Engine
    except ImportError as error:
        raise ModelInvocationError(
            "PROVIDER_UNAVAILABLE",
            f"The local provider needs mistralrs, which cannot be imported ({error}). It is built "
            "for Linux, for Windows on x86-64, and for Apple silicon. Elsewhere, try ollama:MODEL.",
            retryable=False,
        ) from error
    # Unwinding lets a download remove its partial file. Native code would not run the handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        weights = find_model(
            model, base, lambda done, all_: emit("download", done=done, total=all_)
        )
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        quantization = quantization or usual_quantization(weights)
        files = []
        if quantization != "none" and weights.is_dir():
            prepared = PreparedWeights(weights, quantization)
            if not prepared.files and _prepare(weights, quantization, prepared, emit):
                return None
            files = prepared.files
        emit("load")
        return Engine(weights, quantization, files)
    except (OSError, ValueError) as error:
        raise ModelInvocationError("RUNTIME_FAILURE", f"Cannot load {model}: {error}") from error


def _prepare(weights: Path, quantization: str, prepared: PreparedWeights, emit: _Emit) -> bool:
    """Return whether a copy could be kept. A model runs without one, but is slower to load."""
    from relaycli.models.backends.local.engine import prepare

    emit("prepare")
    try:
        prepare(weights, quantization, prepared)
    except (OSError, ValueError) as error:
        emit("notice", text=f"Cannot keep the prepared weights, so each start is slow: {error}")
    return bool(prepared.files)


def _answer(engine: "Engine", filler: "FormFiller", request: JsonObject, emit: _Emit) -> JsonObject:
    """Answer the arguments of a `ChatCompletionRequest`, with `schema` in place of a grammar."""

    def emit_chunk(text: str = "", reasoning: str = "") -> None:
        emit("chunk", text=text, reasoning=reasoning)

    schema = request.pop("schema", None)
    if schema is None:
        ending = engine.write(request, emit_chunk)
    elif filler.takes(request):
        text, ending = filler.fill(request, schema, emit_chunk)
        emit_chunk(text)
    else:
        ending = engine.write(request | whole_grammar(schema), emit_chunk)
    read, written = ending.input_tokens, ending.output_tokens
    total = None if read is None or written is None else read + written
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": total}
    return {"stop_reason": ending.stop_reason, "usage": usage}


def _allowed_growth() -> int:
    """Return how much the engine may hoard of past replies. Only a new process is rid of them."""
    return min(machine_memory() // 4, _MOST_GROWTH_BYTES)


if __name__ == "__main__":
    main(*sys.argv[1:])
