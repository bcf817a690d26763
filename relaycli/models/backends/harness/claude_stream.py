"""Claude Code's events, from which the whole reply is put together.

Its final report holds only the last message, though a reply that meets the token limit takes
several, and a dropped stream leaves one that does not count.
"""

from dataclasses import dataclass, field

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.models.backends.harness.events import CliEvent, read_events
from relaycli.models.backends.harness.program import STOP, Watcher


@dataclass
class Message:
    """One assistant message, as far as it has arrived."""

    id: str
    text: str = ""
    thinking: str = ""
    stop_reason: str = ""
    usage: JsonObject = field(default_factory=dict)
    is_open: bool = False
    """Whether its stream has begun, and has not brought the closing usage."""


class Transcript:
    """Collects the events of one run into messages and a final report."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.tool_input = CliEvent()
        self.report = CliEvent()

    @property
    def text(self) -> str:
        return "".join(message.text for message in self.messages)

    @property
    def stop_reason(self) -> str:
        return self.messages[-1].stop_reason if self.messages else ""

    def add(self, event: CliEvent) -> None:
        if event.type == "stream_event":
            self._add_partial(event)
        elif event.type == "assistant" and not (event["is_api_error_message"] or event["error"]):
            self._add_blocks(event["message"])
        elif event.type in ("result", ""):
            self.report = event

    def _add_partial(self, event: CliEvent) -> None:
        partial = event["event"]
        if partial.type == "message_start":
            self._note_usage(self._message(partial["message"]), partial["message"])
            self.messages[-1].is_open = True
        elif self.messages and event["abandoned_blocks"]:
            self.messages.pop()
        elif self.messages and partial.type == "message_delta":
            self.messages[-1].stop_reason = partial["delta"]["stop_reason"].text
            self.messages[-1].is_open = not partial["usage"]["output_tokens"].count
            self._note_usage(self.messages[-1], partial)

    def _add_blocks(self, source: CliEvent) -> None:
        message = self._message(source)
        message.stop_reason = source["stop_reason"].text or message.stop_reason
        for block in source["content"]:
            message.text += block["text"].text
            message.thinking += block["thinking"].text
            if block["name"].text == "StructuredOutput":
                self.tool_input = block["input"]

    def _message(self, source: CliEvent) -> Message:
        if not self.messages or self.messages[-1].id != source["id"].text:
            self.messages.append(Message(source["id"].text))
        return self.messages[-1]

    @staticmethod
    def _note_usage(message: Message, source: CliEvent) -> None:
        usage = source["usage"].value
        if isinstance(usage, dict):
            message.usage |= usage


class StreamWatcher(Watcher):
    """Passes text and reasoning to the caller's callbacks as they arrive."""

    def __init__(self, options: ModelInvocationOptions, *, is_text: bool) -> None:
        self._options = options
        self._on_text = options.on_text if is_text else None
        self._transcript = Transcript()
        self._sent: list[str] = []

    def stdout(self, line: str) -> float | None:
        for event in read_events(line):
            self._transcript.add(event)
            if event["event"].type == "content_block_delta":
                self._options.on_activity()
                self._send(event["event"]["delta"]["text"].text)
                if thought := event["event"]["delta"]["thinking"].text:
                    self._options.on_reasoning(thought)
            elif self._on_text and (event.type == "assistant" or event["abandoned_blocks"]):
                self._catch_up()
        # Left alone, it would pay for a second try.
        return STOP if self._transcript.stop_reason == "refusal" else None

    def _send(self, text: str) -> None:
        if text and self._on_text:
            self._sent.append(text)
            self._on_text(text)

    def _catch_up(self) -> None:
        text, sent = self._transcript.text, "".join(self._sent)
        if not text.startswith(sent):
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", "Claude Code failed: the stream ended before the reply did"
            )
        self._send(text.removeprefix(sent))
