"""The answered calls of a cassette, relay's own and other programs' alike."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from relaycli.analysis.exchanges import ReadExchange, read_exchange
from relaycli.cassette.attachments import StoredFile
from relaycli.cassette.exchanges import RecordedExchange, add_repeat
from relaycli.cassette.records import Invocation
from relaycli.cassette.verify import valid_records
from relaycli.core.answers import parse_json_answer
from relaycli.core.digest import invocation_digest
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelToolCall
from relaycli.plumbing.jsontext import JsonObject
from relaycli.schemas.answer import AnswerFormat, unused_answer_tool


@dataclass(frozen=True)
class RecordedCall:
    """An invocation, and the file that it is in."""

    path: Path
    record: Invocation
    lost: tuple[str, ...] = ()
    """What a program sent that `record` does not carry, and another model would not get."""
    sources: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)
    """What reads each file of its cassette, by digest."""

    def request(self) -> ModelInvocationRequest:
        """The request, with its files."""
        return self.record.request(self.sources)

    @property
    def place(self) -> str:
        return f"{self.path}:{self.record.number}"

    @property
    def key(self) -> tuple[str, int]:
        """The same for two models' answers to one call."""
        return self.record.digest, self.record.occurrence

    @property
    def prompt(self) -> str:
        """The user's last message."""
        said = (each.shown for each in reversed(self.request().messages) if each.role == "user")
        return next(filter(None, said), "")


def recorded_calls(path: Path) -> Iterator[RecordedCall]:
    """Yield the invocations, and then each current exchange that has an answer as if it were one.

    Its digest leaves out the model and the format, so the calls of two recordings pair up.
    """
    repeats: dict[str, list[RecordedExchange]] = {}
    sources: dict[str, Callable[[], bytes]] = {}
    for record in valid_records(path):
        if isinstance(record, Invocation):
            yield RecordedCall(path, record, sources=sources)
        elif isinstance(record, StoredFile):
            sources[record.sha256] = record.source(path)
        elif isinstance(record, RecordedExchange):
            add_repeat(repeats.setdefault(record.digest, []), record, record)
    current = sorted((each for same in repeats.values() for each in same), key=lambda r: r.number)
    seen: Counter[str] = Counter()
    for exchange in map(read_exchange, current):
        if not exchange.failure:
            request, reply = _as_relay_would_ask(exchange)
            plain = _with_numbered_calls(request.to_json())
            digest = invocation_digest(plain)
            data = Invocation.encode(plain, digest, reply, "", seen[digest], files=request.files)
            sources |= {part.sha256: part.read for part in request.files}
            seen[digest] += 1
            lost = tuple(exchange.asked.lost)
            yield RecordedCall(path, Invocation(data, exchange.record.number), lost, sources)


def _as_relay_would_ask(
    exchange: ReadExchange,
) -> tuple[ModelInvocationRequest, ModelInvocationResult]:
    """relay asks for a value through a tool, and gets it as a call."""
    request, schema, reply = exchange.asked.request, exchange.asked.schema, exchange.reply
    if schema is None or (request.tool_choice and request.tool_choice.type != "auto"):
        return request, reply
    answer_format = AnswerFormat(schema, unused_answer_tool(request))
    with suppress(ValueError):
        if not reply.tool_calls:
            arguments = answer_format.arguments_for(parse_json_answer(reply.output_text))
            call = ModelToolCall(id="call_0", name=answer_format.tool.name, input=arguments)
            reply = reply.replace(output_text="", tool_calls=[call])
    return answer_format.add_to(request), reply


def _with_numbered_calls(request: JsonObject) -> JsonObject:
    """A provider gives its tool calls other ids each time."""
    numbers: dict[str, int] = {}
    contents = (m["content"] for m in request["messages"] if isinstance(m["content"], list))
    for place, part in enumerate(part for content in contents for part in content):
        if part["type"] == "tool-call":
            numbers[part["id"]] = place
        if "id" in part:
            part["id"] = f"call_{numbers.get(part['id'], place)}"
    return request
