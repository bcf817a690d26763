"""A model that mistralrs has loaded. Only the worker process imports this."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import mistralrs

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.backends.local.memory import releasing_memory
from relaycli.models.backends.local.model_files import (
    chat_template,
    gguf_parts,
    read_config,
    sees_images,
)
from relaycli.models.backends.local.prepared import PreparedWeights

_BEGUN_ANSWER = "begun-answer"
# mistralrs cannot go on from an answer that has begun. This makes the model's own template do so.
_BEFORE_TEMPLATE = (
    "{%- set begun = '' %}"
    f"{{%- if messages[-1].role == '{_BEGUN_ANSWER}' %}}"
    "{%- set begun = messages[-1].content %}{%- set messages = messages[:-1] %}"
    "{%- endif %}"
)
_AFTER_TEMPLATE = "{{ begun }}"
# In this format, an answer has a heading that the model writes itself.
_HARMONY = "<|channel|>"
_STORED_TYPES = {"bfloat16": "BF16", "float16": "F16"}


class Ending(NamedTuple):
    """How a reply ended, and what it took."""

    stop_reason: str
    input_tokens: int | None = None
    output_tokens: int | None = None


OnChunk = Callable[[str, str], object]
"""Gets a piece of the text, and a piece of the reasoning. It returns true to read no more."""


def prepare(weights: Path, quantization: str, prepared: PreparedWeights) -> None:
    """Write a quantised copy of the weights."""
    config = read_config(weights)
    # By default they would first be widened to 32 bits, in twice the memory.
    stored = _STORED_TYPES.get(config.get("dtype") or config.get("torch_dtype", ""), "Auto")

    def write(folder: Path) -> None:
        dtype = getattr(mistralrs.ModelDType, stored)
        which = _safetensors(weights, write_uqff=str(folder / "weights.uqff"), dtype=dtype)
        mistralrs.Runner(which, in_situ_quant=quantization, token_source="none")

    prepared.make(write)


def _safetensors(weights: Path, **settings: object) -> Any:
    kind: Any = mistralrs.Which.MultimodalPlain if sees_images(weights) else mistralrs.Which.Plain
    return kind(model_id=str(weights), **settings)


def _load(weights: Path, prepared: list[str], settings: JsonObject) -> Any:
    if prepared:
        which = _safetensors(Path(prepared[0]).parent, from_uqff=prepared)
        return mistralrs.Runner(which, **settings)
    if weights.is_dir():
        return mistralrs.Runner(_safetensors(weights), **settings)
    gguf: Any = partial(mistralrs.Which.GGUF, str(weights.parent), gguf_parts(weights.name))
    try:
        return mistralrs.Runner(gguf(), **settings)
    except ValueError as error:
        # Not every file describes its tokenizer in full. Those that Ollama converts do not.
        tokenizer = weights.with_name("tokenizer.json")
        if tokenizer.name not in str(error):
            raise
        if not tokenizer.is_file():
            raise ValueError(f"put the model's {tokenizer.name} beside it. {error}") from error
    return mistralrs.Runner(gguf(tokenizer_json=str(tokenizer)), **settings)


class Engine:
    """Answers one request at a time. With no `prepared` copy, it quantises as it loads."""

    def __init__(self, weights: Path, quantization: str, prepared: list[str]) -> None:
        self.has_vision = sees_images(weights)
        template = "" if self.has_vision else chat_template(weights)
        self.can_continue = bool(template) and _HARMONY not in template
        """Whether it can go on from an answer that has begun."""

        # Reading prompts together saves nothing on a processor, and fails with quantised weights.
        settings: JsonObject = {"token_source": "none", "max_seqs": 1}
        if quantization != "none" and not prepared:
            settings["in_situ_quant"] = quantization
        with tempfile.TemporaryDirectory() as folder:
            if self.can_continue:
                path = Path(folder, "template.jinja")
                # Jinja drops a template's last line break, but only at the very end.
                text = _BEFORE_TEMPLATE + template.removesuffix("\n") + _AFTER_TEMPLATE
                path.write_text(text, encoding="utf-8")
                settings["jinja_explicit"] = str(path)
            with releasing_memory(folder):
                self._runner = _load(weights, prepared, settings)

    def tokens_of(self, text: str) -> list[int]:
        """Return the tokens of a text."""
        return list(self._runner.tokenize_text(text, False, None)) if text else []

    def text_of(self, tokens: list[int]) -> str:
        """Return the text of tokens."""
        return str(self._runner.detokenize_text(tokens, False))

    def write(self, arguments: JsonObject, on_chunk: OnChunk, begun: str = "") -> Ending:
        """Answer the arguments of a `ChatCompletionRequest`, going on from the text `begun`."""
        if begun:
            messages = [*arguments["messages"], {"role": _BEGUN_ANSWER, "content": begun}]
            arguments = arguments | {"messages": messages}
        # The engine misses a stop sequence that is a token itself and comes inside another token.
        stops = arguments.get("stop_seqs") or []
        held = ""
        for chunk in self._chunks(arguments):
            choice = chunk.choices[0]
            held += choice.delta.content or ""
            found = [held.index(stop) for stop in stops if stop in held]
            finish = "stop" if found else choice.finish_reason
            # The tail is held back, since it may be the start of a stop sequence.
            tail = 0 if finish else max(map(len, stops), default=0)
            end = min(found) if found else max(len(held) - tail, 0)
            has_enough = on_chunk(held[:end], choice.delta.reasoning_content or "")
            held = held[end:]
            if finish in ("error", "canceled"):
                break
            if finish and chunk.usage:
                return Ending(finish, chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
            if finish or has_enough:
                return Ending(finish or "unread")
        raise ModelInvocationError("RUNTIME_FAILURE", "The local model broke off its answer")

    def _chunks(self, arguments: JsonObject) -> Iterator[Any]:
        began = False
        try:
            request = mistralrs.ChatCompletionRequest(model="default", stream=True, **arguments)
            for chunk in self._runner.send_chat_completion_request(request):
                began = True
                yield chunk
        except (TypeError, ValueError, OverflowError) as error:
            if began:
                message = f"The local model failed: {error}"
                raise ModelInvocationError("RUNTIME_FAILURE", message) from error
            message = f"The local model refused the request: {error}"
            if "sequence length is greater" in message:
                limit = self._runner.max_sequence_length()
                message = f"The prompt is longer than this model's context of {limit:,} tokens."
            raise ModelInvocationError("INVALID_REQUEST", message) from error
