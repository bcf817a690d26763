"""Ollama's own API, as far as it takes to show a recorded exchange and to ask it anew."""

from collections import deque

from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.types import ModelToolChoice, ModelUsage, TextPart, ToolCallPart
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.members import count, member
from relaycli.models.wire.reading import CallDraft, ReplyReader
from relaycli.models.wire.serving import ClientRequest, RequestReader, read_sampling

_SAMPLING_NAMES = {name: name for name in ("temperature", "top_p", "top_k", "seed")}


def read_request(body: object, reader: RequestReader) -> ClientRequest:
    """Read the body of `/api/chat` or `/api/generate`. Raises `WireError`."""
    if system := member(body, "system", str):
        reader.add_system(system)
    assert isinstance(body, dict)
    unanswered: deque[str] = deque()  # Calls have no ids, so results go by their order.
    for message in member(body, "messages", list) or [body | {"content": body.get("prompt")}]:
        text = member(message, "content", str)
        match message.get("role"):
            case "system":
                reader.add_system(text)
            case "assistant":
                calls = [
                    ToolCallPart(id=f"call_{len(reader.messages)}_{at}", name=name, input=arguments)
                    for at, (name, arguments) in enumerate(_calls_in(message))
                ]
                unanswered.extend(call.id for call in calls)
                reader.extend_reply(text, calls)
            case "tool":
                reader.add_result(unanswered.popleft() if unanswered else "", text)
            case _:
                images = (
                    reader.placeholder("image", each) for each in member(message, "images", list)
                )
                reader.add_user([TextPart(text=each) for each in (*images, text)])
    for tool in member(body, "tools", list):
        reader.add_tool(member(tool, "function", dict), "parameters")
    sampling = read_sampling(member(body, "options", dict), _SAMPLING_NAMES)
    return ClientRequest(
        model=member(body, "model", str),
        request=reader.request(ModelToolChoice(type="auto"), None, sampling),
        schema=body["format"] if isinstance(body.get("format"), dict) else None,
        warnings=[],
        stream=False,
    )


def _calls_in(message: JsonObject) -> list[tuple[str, object]]:
    functions = (member(call, "function", dict) for call in member(message, "tool_calls", list))
    return [(member(each, "name", str), each.get("arguments") or {}) for each in functions]


class OllamaReader(ReplyReader):
    """Reads a reply. Each line of a stream has the shape of a whole one."""

    def read_reply(self, reply: object) -> None:
        self.read_event(reply)

    def read_event(self, event: object) -> None:
        if error := member(event, "error", str):
            raise provider_error(error)
        assert isinstance(event, dict)
        message = member(event, "message", dict)
        self._note_model(member(event, "model", str))
        self._add_text(member(message, "content", str) or member(event, "response", str))
        self._add_reasoning(member(message or event, "thinking", str))
        for name, arguments in _calls_in(message):
            self._calls.append(CallDraft(f"call_{len(self._calls)}", name, [json_text(arguments)]))
        if event.get("done"):
            self._stop_reason, self.ended = member(event, "done_reason", str), True
            self._note_usage(event)

    def _usage(self) -> ModelUsage:
        usage = self._reported_usage
        return ModelUsage(
            input_tokens=count(usage, "prompt_eval_count"), output_tokens=count(usage, "eval_count")
        )
