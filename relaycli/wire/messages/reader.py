"""The Messages API, as a client: replies in."""

from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelUsage
from relaycli.plumbing.jsontext import JsonObject, json_text
from relaycli.wire.errors import provider_error
from relaycli.wire.members import WireError, count, member
from relaycli.wire.messages import THINKING_BLOCKS
from relaycli.wire.reading import CallDraft, ReplyReader
from relaycli.wire.usage import reported_cost


class MessageReader(ReplyReader):
    """Reads a Messages reply, whole or streamed."""

    def __init__(self, provider: str, model: str, options: ModelInvocationOptions) -> None:
        super().__init__(provider, model, options)
        self._last_block = ""
        self._blocks: dict[int, JsonObject] = {}
        self._open_calls: dict[int, CallDraft] = {}

    def read_reply(self, reply: object) -> None:
        if isinstance(reply, dict) and reply.get("error"):
            raise provider_error(reply)
        if not isinstance(reply, dict) or not isinstance(reply.get("content"), list):
            raise WireError("it has no list of content blocks")
        self._read_message(reply)
        self.ended = True

    def read_event(self, event: object) -> None:
        index = member(event, "index", int)
        match member(event, "type", str):
            case "message_start":
                self._read_message(member(event, "message", dict))
            case "content_block_start":
                self._start_block(index, member(event, "content_block", dict))
            case "content_block_delta":
                self._extend_block(index, member(event, "delta", dict))
            case "message_delta":
                self._read_message(
                    {**member(event, "delta", dict), "usage": member(event, "usage", dict)}
                )
                self.ended = bool(self._stop_reason)
            case "message_stop":
                self.read_end_marker()
            case "error":
                raise provider_error(event)

    def _read_message(self, message: JsonObject) -> None:
        self._note_model(member(message, "model", str))
        self._stop_reason = member(message, "stop_reason", str) or self._stop_reason
        self._note_usage(member(message, "usage", dict))
        for index, block in enumerate(member(message, "content", list)):
            self._start_block(index, block)

    def _start_block(self, index: int, block: JsonObject) -> None:
        # Citations split one sentence into several blocks. Only other blocks between mean a break.
        gap = "\n" if self._text and self._last_block != "text" else ""
        self._last_block = member(block, "type", str)
        match self._last_block:
            case "text":
                self._blocks[index] = {"type": "text", "text": member(block, "text", str)}
                self._add_text(gap + member(block, "text", str))
            case "thinking" | "redacted_thinking":
                self._blocks[index] = dict(block)
                self._add_reasoning(member(block, "thinking", str))
            case "tool_use":
                draft = CallDraft(member(block, "id", str), member(block, "name", str))
                if arguments := block.get("input"):
                    draft.arguments.append(json_text(arguments))
                self._blocks[index] = {"type": "tool_use"}
                self._open_calls[index] = draft
                self._calls.append(draft)

    def _extend_block(self, index: int, delta: JsonObject) -> None:
        match member(delta, "type", str):
            case "input_json_delta" if index in self._open_calls:
                self._add_arguments(self._open_calls[index], member(delta, "partial_json", str))
            case "text_delta" | "thinking_delta" | "signature_delta" as kind:
                name = kind.removesuffix("_delta")
                if block := self._blocks.get(index):
                    block[name] = member(block, name, str) + member(delta, name, str)
                self._add_text(member(delta, "text", str))
                self._add_reasoning(member(delta, "thinking", str))

    def _usage(self) -> ModelUsage:
        usage = self._reported_usage
        sent, received = count(usage, "input_tokens"), count(usage, "output_tokens")
        return ModelUsage(
            input_tokens=sent,
            output_tokens=received,
            total_tokens=None if sent is None or received is None else sent + received,
            cache_read_tokens=count(usage, "cache_read_input_tokens"),
            cache_write_tokens=count(usage, "cache_creation_input_tokens"),
            cache_write_1h_tokens=count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
            or None,
            cost_usd=reported_cost(usage),
        )

    def _state(self) -> JsonObject:
        blocks = [b for b in self._blocks.values() if b["type"] != "text" or b["text"].strip()]
        thinking = [block for block in blocks if block["type"] in THINKING_BLOCKS]
        # The API refuses a turn whose thinking blocks have moved.
        if blocks[: len(thinking)] != thinking:
            return {"interleaved": blocks}
        return {"thinking": thinking} if thinking else {}
