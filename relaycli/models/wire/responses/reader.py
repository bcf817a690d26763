"""The Responses API, as a client: replies in."""

from collections import Counter

from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.stop_reasons import is_success
from relaycli.core.types import ModelUsage
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.members import WireError, member
from relaycli.models.wire.reading import CallDraft, ReplyReader
from relaycli.models.wire.usage import read_usage

_BETWEEN_MESSAGES = "\n\n"
_UNFINISHED = ("incomplete", "in_progress")
_BILLED_APART = ("image_generation_call", "code_interpreter_call")


class ResponseReader(ReplyReader):
    """Reads a response, whole or streamed. Deltas are for showing; finished items are the reply."""

    def __init__(self, provider: str, model: str, options: ModelInvocationOptions) -> None:
        super().__init__(provider, model, options)
        self._items: list[JsonObject] = []
        self._is_commentary = False
        self._gap = ""

    def read_reply(self, reply: object) -> None:
        if not (isinstance(reply, dict) and reply.keys() & {"output", "error"}):
            raise WireError("it has no list of output items")
        self._finish(reply, "completed")

    def read_event(self, event: object) -> None:
        match member(event, "type", str).removeprefix("response."):
            case "created":
                self._note_model(member(member(event, "response", dict), "model", str))
            case "output_item.added":
                self._is_commentary = _is_commentary(member(event, "item", dict))
                self._gap = _BETWEEN_MESSAGES if self._text else ""
            case "output_text.delta" | "refusal.delta" as kind if not self._is_commentary:
                self._text_is_refusal |= kind == "refusal.delta" and not self._text
                self._add_text(self._gap + member(event, "delta", str))
                self._gap = ""
            case "output_text.delta" | "reasoning_text.delta" | "reasoning_summary_text.delta":
                self._add_reasoning(member(event, "delta", str))
            case "function_call_arguments.delta" if member(event, "delta", str):
                self._options.on_activity()
            case "output_item.done":
                self._items.append(member(event, "item", dict))
                self._options.on_activity()
            case "completed" | "incomplete" | "failed" | "cancelled" as status:
                self._finish(member(event, "response", dict), status)
            case "error":
                raise provider_error(event)
            case "" if isinstance(event, dict) and event.get("error"):
                raise provider_error(event)

    def read_end_marker(self) -> None:
        """Take `[DONE]`. It gets here only if no event with a status came before it."""
        shown = self._text
        super().read_end_marker()
        self._read_items()
        self._text = shown or self._text  # The last message may have had only deltas.

    def _finish(self, response: JsonObject, status: str) -> None:
        self._note_model(member(response, "model", str))
        self._reported_usage = member(response, "usage", dict)
        self._note_tier(response.get("service_tier"))
        self._extras.add_sources("citations", response.get("citations"))
        if status == "completed":
            status = member(response, "status", str) or status
        if response.get("error") or status == "failed":
            raise provider_error(response.get("error") or "the response failed")
        reason = member(member(response, "incomplete_details", dict), "reason", str)
        self._stop_reason = status if is_success(reason) else reason
        # The events' items come first, since only they are sure to hold the whole reasoning.
        finished = {member(item, "id", str): item for item in self._items if item.get("id")}
        listed = [finished.get(member(i, "id", str)) or i for i in member(response, "output", list)]
        self._items = max(self._items, listed, key=len)
        self._read_items()
        self.ended = self.is_closed = True

    def _read_items(self) -> None:
        answers: list[str] = []
        thoughts: list[str] = []
        for item in self._items:
            if _is_unfinished(item) and is_success(self._stop_reason):
                self._stop_reason = "incomplete"
            match member(item, "type", str):
                case "message":
                    (thoughts if _is_commentary(item) else answers).append(self._text_of(item))
                case "reasoning":
                    parts = member(item, "summary", list) or member(item, "content", list)
                    thoughts += [member(part, "text", str) for part in parts]
                case "function_call":
                    call_id, name = member(item, "call_id", str), member(item, "name", str)
                    arguments = as_text(item.get("arguments") or "")
                    self._calls.append(CallDraft(call_id, name, [arguments]))
                case "compaction":  # It stands for the history, and only goes back.
                    pass
                case kind:
                    self._extras.drop(kind)
                    if _has_made_image(item):
                        self._extras.drop("image")
        if _awaits_client(self._items) and not self._calls and is_success(self._stop_reason):
            self._stop_reason = "tool_calls"  # With no call that relay can run, this is no answer.
        if not self._reasoning:
            self._add_reasoning(_BETWEEN_MESSAGES.join(filter(None, thoughts)))
        answer = _BETWEEN_MESSAGES.join(filter(None, answers))
        if not self._text:
            self._add_text(answer)
        elif answer or any(map(_is_commentary, self._items)):
            self._text = [answer]

    def _text_of(self, message: JsonObject) -> str:
        parts = member(message, "content", list)
        for part in parts:
            self._extras.add_sources("annotations", member(part, "annotations", list))
            if not part.keys() & {"text", "refusal"}:
                self._extras.drop(part.get("type"))
        if refusal := "".join(member(part, "refusal", str) for part in parts):
            self._note_refusal()
        return "".join(member(part, "text", str) for part in parts) + refusal

    def _usage(self) -> ModelUsage:
        # Opening a page that a search found is free.
        kinds = Counter(
            item.get("type")
            for item in self._items
            if member(item, "type", str) != "web_search_call" or _action(item) == "search"
        )
        return read_usage(self._reported_usage, "input_tokens", "output_tokens").replace(
            web_searches=kinds["web_search_call"] or None,
            file_searches=kinds["file_search_call"] or None,
            other_charges=sum(kinds[kind] for kind in _BILLED_APART) or None,
        )

    def _state(self) -> JsonObject:
        if self._stop_reason == "tool_calls":  # The API would demand what relay cannot send.
            return {}
        items = [_as_input(item) for item in self._items]
        # The API refuses reasoning that nothing follows, as in a reply that was cut.
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        is_plain = all(
            i.get("type") in ("message", "function_call") and "phase" not in i for i in items
        )
        return {} if is_plain else {"items": items}


def _has_made_image(item: JsonObject) -> bool:
    """Whether this is a run of the provider's code interpreter that drew a picture."""
    outputs = item.get("outputs")
    if not isinstance(outputs, list):
        return False
    return any(isinstance(output, dict) and output.get("type") == "image" for output in outputs)


def _is_commentary(item: JsonObject) -> bool:
    return item.get("phase") == "commentary"


def _action(search: JsonObject) -> object:
    action = search.get("action")
    return action.get("type") if isinstance(action, dict) else "search"


def _is_unfinished(item: JsonObject) -> bool:
    # Some servers leave a whole call `in_progress`. Its arguments show whether it is.
    unfinished = ("incomplete",) if item.get("type") == "function_call" else _UNFINISHED
    return item.get("status") in unfinished


def _awaits_client(items: list[JsonObject]) -> bool:
    """Whether the response asks for an approval, or ends in a call that the client is to run."""
    kinds = [member(item, "type", str) for item in items]
    ends_in_call = items and items[-1].get("call_id") and kinds[-1].endswith("_call")
    return bool(ends_in_call) or any(kind.endswith("approval_request") for kind in kinds)


def _as_input(item: JsonObject) -> JsonObject:
    """Convert an output item to an input item, which may hold no nulls and needs a summary."""
    if item.get("type") == "image_generation_call":  # It also refuses the image's settings.
        return {name: item.get(name) for name in ("type", "id", "status", "result")}
    defaults: JsonObject = {"summary": []} if item.get("type") == "reasoning" else {}
    return defaults | {name: value for name, value in item.items() if value is not None}
