"""A model on this machine, run by mistralrs with no server and no key.

The model lives in a child process. mistralrs holds the interpreter's lock while it loads, cannot
be stopped while it reads a prompt and logs to stderr, so in a thread it would block Ctrl-C.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import anyio

from relaycli.core.errors import ModelInvocationError, UsageError, suggest
from relaycli.core.events import Status
from relaycli.core.media import FileKind
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.reasoning import ReasoningSplitter
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Clock,
    KnowsItsModel,
    ModelInvocationOptions,
    SlowToStart,
    elapsed_ms,
)
from relaycli.core.system.processes import IN_NEW_GROUP, ProcessGroup
from relaycli.core.system.streams import read_pipe
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
    ModelToolCall,
    ModelUsage,
)
from relaycli.models.backends.local.prepared import QUANTIZATIONS
from relaycli.models.backends.local.prompt import encode_prompt
from relaycli.models.backends.settings import ProviderSettings

# Greedy decoding, and a cap in case the model loops.
_DEFAULTS = {"temperature": 0, "max_tokens": 2048}
_SAMPLING_NAMES = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "stop_sequences": "stop_seqs",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}
# Not all that mistralrs takes: its other options run code and search the web.
_PROVIDER_OPTIONS = (
    *_SAMPLING_NAMES.values(),
    *("max_tokens", "min_p", "repetition_penalty", "enable_thinking", "reasoning_effort"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "dry_sequence_breakers"),
    "quantization",
)
_NO_SYSTEM_ROLE = r"(?i)system (role|message)|must alternate"
_GRACE_SECONDS = 0.5
_LOG_TAIL_BYTES = 500


def create_local_runtime(
    *,
    model: str,
    folder: Path | None = None,
    provider_options: Mapping[str, Any] | None = None,
    now: Clock = time.perf_counter,
) -> "LocalRuntime":
    """Build a runtime for a Hugging Face id, or for weights at a path relative to `folder`."""
    settings = dict(provider_options or {})
    for name in settings:
        if name not in _PROVIDER_OPTIONS:
            hint = suggest(name, _PROVIDER_OPTIONS)
            raise UsageError(f"The local provider has no option '{name}'. {hint}")
    if settings.get("quantization", "none") not in QUANTIZATIONS:
        raise UsageError(f"The local provider's quantization is one of {', '.join(QUANTIZATIONS)}.")
    return LocalRuntime(model, (folder or Path()).absolute(), settings, now)


class LocalRuntime(SlowToStart, KnowsItsModel):
    """Answers one request at a time. A cancelled call unloads the model, and the next loads it."""

    def __init__(self, model: str, folder: Path, settings: JsonObject, now: Clock) -> None:
        self.id = f"local:{model}"
        self._model = model
        self._folder = folder
        self._settings = dict(settings)
        self._quantization: str = self._settings.pop("quantization", "")
        self._has_system_role = True
        self._now = now
        self._lock = anyio.Lock()
        self._worker: _Worker | None = None
        self._kinds: Sequence[FileKind] = ()

    def capabilities(self) -> ModelRuntimeCapabilities:
        return ModelRuntimeCapabilities.native(streaming=True)

    async def start(self, options: ModelInvocationOptions = DEFAULT_OPTIONS) -> None:
        with options.cancellable():
            if not (self._worker and self._worker.alive):
                async with self._lock:
                    await self._loaded_worker(options)

    async def accepted_files(self, options: ModelInvocationOptions) -> Sequence[FileKind]:
        await self.start(options)
        return self._kinds

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        sampling, warnings = request.sampling_as(_SAMPLING_NAMES)
        prompt = encode_prompt(request, has_system_role=self._has_system_role)
        arguments = {**_DEFAULTS, **self._settings, **sampling, **prompt}
        if request.max_output_tokens is not None:
            arguments["max_tokens"] = request.max_output_tokens
        tool = request.forced_tool
        reply = _Reply(options, request.prompt_text, streams=tool is None)
        with options.cancellable():
            async with self._lock:
                worker = await self._loaded_worker(options)
                request.require_files_among(self._kinds, self._model)
                started = self._now()
                try:
                    end = await worker.exchange(arguments, reply.add_chunk)
                except ModelInvocationError as error:
                    if not (self._has_system_role and re.search(_NO_SYSTEM_ROLE, error.message)):
                        raise
                    self._has_system_role = False
                    arguments |= encode_prompt(request, has_system_role=False)
                    end = await worker.exchange(arguments, reply.add_chunk)
        text, reasoning = reply.finish()
        return ModelInvocationResult(
            provider="local",
            model=self._model,
            model_source="configured",
            output_text="" if tool else text,
            tool_calls=[_tool_call(tool.name, text)] if tool else [],
            usage=ModelUsage(**end["usage"]),
            latency_ms=elapsed_ms(started, self._now),
            stop_reason=end["stop_reason"],
            reasoning=reasoning,
        ).with_warnings(*warnings)

    async def aclose(self) -> None:
        if self._worker:
            self._worker.stop()

    async def _loaded_worker(self, options: ModelInvocationOptions) -> "_Worker":
        if self._worker and self._worker.alive:
            return self._worker
        announced = False

        def report(event: JsonObject) -> None:
            nonlocal announced
            options.on_activity()
            match event:
                case {"kind": "load"}:
                    options.on_status(Status(f"Loading {self._model}"))
                case {"kind": "prepare"}:
                    options.on_status(Status(f"Quantising {self._model}, once"))
                case {"kind": "notice", "text": text}:
                    options.on_notice(text)
                case {"kind": "download", "done": done, "total": total}:
                    if not announced:
                        announced = True
                        what = f"{self._model} ({total / 1e6:,.0f} MB)"
                        options.on_notice(f"Downloading {what} from Hugging Face, once.")
                    options.on_status(Status(f"Downloading {self._model}", done, total))

        worker = _Worker(self._model, str(self._folder), self._quantization)
        try:
            loaded = await worker.exchange(None, report)
        except ModelInvocationError:
            worker.stop()
            raise
        if not worker.alive:  # It has only prepared the weights.
            return await self._loaded_worker(options)
        self._worker, self._kinds = worker, ["image"] if loaded.get("has_vision") else []
        return worker


class _Reply:
    """Gathers the chunks of one answer, and passes them on as they come."""

    def __init__(self, options: ModelInvocationOptions, prompt: str, *, streams: bool) -> None:
        self._options = options
        self._on_text = options.on_text if streams else None
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._splitter = ReasoningSplitter(self._add_text, self._add_reasoning, prompt)

    def add_chunk(self, chunk: JsonObject) -> None:
        self._options.on_activity()
        if chunk["reasoning"]:
            self._add_reasoning(chunk["reasoning"])
        if chunk["text"]:
            self._splitter.feed(chunk["text"])

    def finish(self) -> tuple[str, str]:
        self._splitter.close()
        return "".join(self._text), "".join(self._reasoning)

    def _add_text(self, piece: str) -> None:
        self._text.append(piece)
        if self._on_text:
            self._on_text(piece)

    def _add_reasoning(self, piece: str) -> None:
        self._reasoning.append(piece)
        self._options.on_reasoning(piece)


def _tool_call(name: str, arguments: str) -> ModelToolCall:
    with suppress(ValueError):
        return ModelToolCall.new(name, parse_json(arguments))
    return ModelToolCall.new(name, arguments)


class _Worker:
    """The handle on the `worker` process. It works on any event loop, and exits with its parent."""

    def __init__(self, *arguments: str) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            # -P keeps a stranger's modules in the working directory from being imported.
            [sys.executable, "-P", "-m", "relaycli.models.backends.local.worker", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "RUST_LOG": "error", "NO_COLOR": "1"},
            # Ctrl-C in a chat must not reach a model that is idle.
            **IN_NEW_GROUP,
        )
        self._group = ProcessGroup(self._process.pid)
        self.stop = weakref.finalize(self, _stop, self._process, self._log)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def exchange(
        self, request: JsonObject | None, on_event: Callable[[JsonObject], None]
    ) -> JsonObject:
        """Send `request`, if any, and pass on the events before the last, which is returned."""
        assert self._process.stdin
        try:
            if request:
                with suppress(OSError):
                    self._process.stdin.write(json.dumps(request).encode() + b"\n")
                    self._process.stdin.flush()
            last = await self._read(on_event)
        except BaseException:
            self.stop()
            raise
        if last["kind"] == "error":
            raise ModelInvocationError(**last["error"])
        if last.get("is_spent"):
            self.stop()
        return last

    async def _read(self, on_event: Callable[[JsonObject], None]) -> JsonObject:
        assert self._process.stdout
        pipe, unfinished = self._process.stdout.fileno(), b""
        while True:
            data = await read_pipe(pipe, 65536)
            if not data:
                raise self._crash()
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in lines:
                event: JsonObject = json.loads(line)
                if event["kind"] in ("end", "error"):
                    return event
                on_event(event)

    def _crash(self) -> ModelInvocationError:
        code = self._process.wait()
        self._log.seek(0)
        log = self._log.read().strip().rpartition(b"\n")[2][-_LOG_TAIL_BYTES:]
        cause = log.decode(errors="replace")
        if code < 0:
            cause = f"signal {-code}. The machine may be out of memory."
        return ModelInvocationError("RUNTIME_FAILURE", f"The local model stopped: {cause}")


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    with suppress(OSError), log, process:
        process.terminate()
        try:
            process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()


def create(settings: ProviderSettings) -> LocalRuntime:
    """Build the runtime for the registry."""
    return create_local_runtime(
        model=settings.model, folder=settings.folder, provider_options=settings.provider_options
    )
