"""The Messages API, as a client: replies in."""

from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelUsage
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.members import WireError, count, member, object_arguments
from relaycli.models.wire.messages import THINKING_BLOCKS
from relaycli.models.wire.reading import CallDraft, ReplyReader
from relaycli.models.wire.usage import reported_cost


class MessageReader(ReplyReader):
    """Reads a Messages reply, whole or streamed."""

    def __init__(self, provider: str, model: str, options: ModelInvocationOptions) -> None:
        super().__init__(provider, model, options)
        self._last_block = ""
        self._blocks: dict[int, JsonObject] = {}
        self._inputs: dict[int, CallDraft] = {}
        """The arguments of tool calls by block, the provider's own tools included."""
        self._container = ""
        self._closing_usage: JsonObject = {}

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
                self._closing_usage = member(event, "usage", dict)
                self._read_message({**member(event, "delta", dict), "usage": self._closing_usage})
                self.ended = bool(self._stop_reason)
            case "message_stop":
                self.read_end_marker()
            case "error":
                raise provider_error(event)

    def _has_final_usage(self) -> bool:
        # `message_start` has usage too, before any of the reply is written.
        return bool(count(self._closing_usage, "output_tokens"))

    def _read_message(self, message: JsonObject) -> None:
        self._note_model(member(message, "model", str))
        self._stop_reason = member(message, "stop_reason", str) or self._stop_reason
        usage = member(message, "usage", dict)
        self._note_usage(usage)
        self._note_tier(usage.get("service_tier"))
        if usage.get("speed") == "fast":
            self._note_tier("fast")
        container = message.get("container")
        if isinstance(container, dict):
            self._container = member(container, "id", str)
        for index, block in enumerate(member(message, "content", list)):
            self._start_block(index, block)

    def _start_block(self, index: int, block: JsonObject) -> None:
        # Citations split one sentence into several blocks. Only other blocks between mean a break.
        gap = "\n" if self._text and self._last_block != "text" else ""
        self._last_block = member(block, "type", str)
        self._blocks[index] = {name: value for name, value in block.items() if value is not None}
        match self._last_block:
            case "text":
                self._add_text(gap + member(block, "text", str))
                self._extras.add_sources("citations", block.get("citations"))
            case "thinking" | "redacted_thinking":
                self._add_reasoning(member(block, "thinking", str))
            case "tool_use":
                draft = CallDraft(member(block, "id", str), member(block, "name", str))
                if arguments := block.get("input"):
                    draft.arguments.append(json_text(arguments))
                self._blocks[index] = {"type": "tool_use"} | _caller_of(block)
                self._inputs[index] = draft
                self._calls.append(draft)
            case "compaction":  # It stands for the history, and only goes back.
                pass
            case kind:
                self._blocks[index]["type"] = kind
                self._extras.drop(block.get("name") or kind)
                if _has_made_file(block):
                    self._extras.drop("file")

    def _extend_block(self, index: int, delta: JsonObject) -> None:
        block = self._blocks.get(index, {})
        match member(delta, "type", str):
            case "input_json_delta":
                draft = self._inputs.setdefault(index, CallDraft())
                self._add_arguments(draft, member(delta, "partial_json", str))
            case "citations_delta":
                block["citations"] = [*member(block, "citations", list), delta.get("citation")]
                self._extras.add_sources("citations", delta.get("citation"))
            case "text_delta" | "thinking_delta" | "signature_delta" | "compaction_delta":
                for name in delta.keys() - {"type"}:
                    piece = delta[name]
                    if isinstance(piece, str):
                        block[name] = member(block, name, str) + piece
                self._add_text(member(delta, "text", str))
                self._add_reasoning(member(delta, "thinking", str))
            case kind:
                self._extras.drop(kind)

    def _usage(self) -> ModelUsage:
        usage = self._reported_usage
        # The totals leave out the passes that did not write the reply, such as a compaction.
        listed = usage.get("iterations")
        passes = [p for p in listed if isinstance(p, dict)] if isinstance(listed, list) else []
        by_other_models = [p for p in passes if p.get("model") not in (None, self._reported_model)]
        counted = ModelUsage.total(map(_counts, passes)) if len(passes) > 1 else _counts(usage)
        return counted.replace(
            reasoning_tokens=count(usage.get("output_tokens_details"), "thinking_tokens") or None,
            web_searches=count(usage.get("server_tool_use"), "web_search_requests") or None,
            other_charges=len(by_other_models) or None,
            cost_usd=reported_cost(usage),
        )

    def _state(self) -> JsonObject:
        for index, draft in self._inputs.items():
            if draft.arguments and "input" in self._blocks.get(index, {}):
                self._blocks[index]["input"] = object_arguments(draft.parsed_arguments())
        blocks = [
            b for b in self._blocks.values() if b["type"] != "text" or b.get("text", "").strip()
        ]
        thinking = [block for block in blocks if block["type"] in THINKING_BLOCKS]
        state: JsonObject = {"container": self._container} if self._container else {}
        # The API refuses a turn whose thinking blocks have moved, or whose own tools' are gone.
        if thinking + [b for b in blocks if b["type"] in ("text", "tool_use")] != blocks:
            return state | {"interleaved": blocks}
        return state | ({"thinking": thinking} if thinking else {})


def _has_made_file(block: JsonObject) -> bool:
    """Whether this is the result of code that the provider ran, and that wrote a file."""
    result = block.get("content")
    outputs = result.get("content") if isinstance(result, dict) else None
    if not isinstance(outputs, list):
        return False
    return any(isinstance(output, dict) and output.get("file_id") for output in outputs)


def _caller_of(call: JsonObject) -> JsonObject:
    """Return the `caller` to echo, for a call made by code that the provider ran."""
    caller = member(call, "caller", dict)
    return {"caller": caller} if caller.get("tool_id") else {}


def _counts(usage: JsonObject) -> ModelUsage:
    sent, received = count(usage, "input_tokens"), count(usage, "output_tokens")
    for_an_hour = count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
    return ModelUsage(
        input_tokens=sent,
        output_tokens=received,
        total_tokens=None if sent is None or received is None else sent + received,
        cache_read_tokens=count(usage, "cache_read_input_tokens"),
        cache_write_tokens=count(usage, "cache_creation_input_tokens"),
        cache_write_1h_tokens=for_an_hour or None,
    )
