"""The answered calls of a cassette, relay's own and other programs' alike."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from relaycli.core.answers import parse_json_answer
from relaycli.core.digest import invocation_digest
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.schemas.answer import AnswerFormat, unused_answer_tool
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelToolCall
from relaycli.recorder.exchange_reading import ReadExchange, read_exchange
from relaycli.store.attachments import StoredFile
from relaycli.store.cassette_file import open_seekable, record_at
from relaycli.store.exchange_record import CurrentExchanges, RecordedExchange
from relaycli.store.records import Invocation, Source
from relaycli.store.verify import valid_records


@dataclass(frozen=True)
class RecordedCall:
    """An invocation, and the file that it is in."""

    path: Path
    record: Invocation
    lost: tuple[str, ...] = ()
    """The parts of a program's request that `record` cannot represent."""
    sources: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)
    """A function that reads each attached file, by digest."""

    def request(self) -> ModelInvocationRequest:
        """The request, with its files."""
        return self.record.request(self.sources)

    @property
    def place(self) -> str:
        return f"{self.path}:{self.record.number}"

    @property
    def key(self) -> tuple[str, int]:
        """The request's digest and occurrence, which do not depend on the model."""
        return self.record.digest, self.record.occurrence

    @property
    def prompt(self) -> str:
        """The user's last message."""
        said = (each.shown for each in reversed(self.request().messages) if each.role == "user")
        return next(filter(None, said), "")


class RecordedCalls(HoldsResources):
    """A cassette's invocations, and then each current, answered exchange as if it were one.

    The file is verified up front. Only offsets are kept, and each call is read on demand.
    An exchange's digest leaves out the model and the format, so two recordings' calls pair up.
    """

    def __init__(self, path: Path, on_call: Callable[[RecordedCall], object] = ignore) -> None:
        self._path = path
        self._sources: dict[str, Callable[[], bytes]] = {}
        self._offsets, self._numbers, self._occurrences = array("Q"), array("I"), array("I")
        with self._opening():
            self._file = self._resources.enter_context(open_seekable(path))
            for call in self._scan():
                self._offsets.append(call.record.offset)
                self._numbers.append(call.record.number)
                self._occurrences.append(call.record.occurrence % 2**32)
                on_call(call)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[RecordedCall]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> RecordedCall:
        record = record_at(self._file, self._offsets[index], self._numbers[index])
        if isinstance(record, RecordedExchange):
            return self._as_call(read_exchange(record), lambda _: self._occurrences[index])
        assert isinstance(record, Invocation)
        return RecordedCall(self._path, record, sources=self._sources)

    def _scan(self) -> Iterator[RecordedCall]:
        exchanges: CurrentExchanges[tuple[int, int]] = CurrentExchanges()
        for record in valid_records(self._path, self._file):
            if isinstance(record, Invocation):
                yield RecordedCall(self._path, record, sources=self._sources)
            elif isinstance(record, StoredFile):
                self._sources[record.sha256] = partial(self._stored_bytes, record.offset)
            elif isinstance(record, RecordedExchange):
                exchanges.add(record, (record.offset, record.number))
        seen: defaultdict[int, Iterator[int]] = defaultdict(count)
        for offset, number in sorted(exchanges):
            record = record_at(self._file, offset, number)
            assert isinstance(record, RecordedExchange)
            exchange = read_exchange(record)
            if not exchange.failure:
                yield self._as_call(exchange, lambda digest: next(seen[hash(digest)]))

    def _stored_bytes(self, offset: int) -> bytes:
        record = record_at(self._file, offset)
        assert isinstance(record, StoredFile)
        return record.read()

    def _as_call(self, exchange: ReadExchange, occurrence_of: Callable[[str], int]) -> RecordedCall:
        request, reply = _with_answer_tool(exchange)
        plain = _with_numbered_calls(request.to_json())
        digest = invocation_digest(plain)
        data = Invocation.encode(
            plain, digest, reply, Source(""), occurrence_of(digest), files=request.files
        )
        record = Invocation(data, exchange.record.number, exchange.record.offset)
        sources = {part.sha256: part.read for part in request.files}
        return RecordedCall(self._path, record, tuple(exchange.asked.lost), sources)


def _with_answer_tool(
    exchange: ReadExchange,
) -> tuple[ModelInvocationRequest, ModelInvocationResult]:
    """Restate a response format as relay's `answer` tool, and the reply as a call of it."""
    request, schema, reply = exchange.asked.request, exchange.asked.schema, exchange.reply
    if schema is None or (request.tool_choice and request.tool_choice.type != "auto"):
        return request, reply
    answer_format = AnswerFormat(schema, unused_answer_tool(request))
    with suppress(ValueError):
        if not reply.tool_calls:
            value = parse_json_answer(reply.with_reasoning_apart().output_text)
            arguments = answer_format.arguments_for(value)
            call = ModelToolCall(id="call_0", name=answer_format.tool.name, input=arguments)
            reply = reply.replace(output_text="", tool_calls=[call])
    return answer_format.add_to(request), reply


def _with_numbered_calls(request: JsonObject) -> JsonObject:
    """Replace tool-call ids, which differ in each recording, by their positions."""
    numbers: dict[str, int] = {}
    contents = (m["content"] for m in request["messages"] if isinstance(m["content"], list))
    for place, part in enumerate(part for content in contents for part in content):
        if part["type"] == "tool-call":
            numbers[part["id"]] = place
        if "id" in part:
            part["id"] = f"call_{numbers.get(part['id'], place)}"
    return request
