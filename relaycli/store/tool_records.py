"""The kinds of cassette line that are about tools."""

from typing import Any, NamedTuple

from pydantic import ValidationError

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import ModelTool, ToolResultPart
from relaycli.store.records import Record, RecordKey


class ToolCallId(NamedTuple):
    """Identifies a tool call: the `id` of the invocation that made it, and its place there."""

    invocation: str
    position: int


class ToolRunRecord(Record):
    """The base of the records about one run of a tool."""

    __slots__ = ()

    @classmethod
    def key_for(cls, call: ToolCallId) -> RecordKey:
        return cls.KIND, call.invocation, str(call.position)

    @property
    def key(self) -> RecordKey:
        return self.KIND, self.invocation_id, str(self.data.get("call"))

    @property
    def invocation_id(self) -> str:
        return str(self.data.get("invocation"))

    @property
    def attempt(self) -> int:
        """How many earlier outcomes of this call were not reused."""
        attempt = self.data.get("attempt")
        return attempt if isinstance(attempt, int) else 0

    @classmethod
    def _encode_run(cls, call: ToolCallId, name: str) -> JsonObject:
        return cls._encode(invocation=call.invocation, call=call.position, name=name)


class ToolStart(ToolRunRecord):
    """Written before a tool runs. With no outcome of its attempt, the run was interrupted."""

    __slots__ = ()
    KIND = "tool-start"

    @classmethod
    def encode(cls, call: ToolCallId, name: str) -> JsonObject:
        return cls._encode_run(call, name)


class ToolOutcome(ToolRunRecord):
    """What a tool returned, or why the call was denied."""

    __slots__ = ()
    KIND = "tool-outcome"

    @classmethod
    def encode(cls, call: ToolCallId, result: ToolResultPart, *, ran: bool) -> JsonObject:
        outcome = {"output": result.output, "isError": bool(result.is_error), "ran": ran}
        return cls._encode_run(call, result.name) | outcome

    @property
    def output(self) -> Any:
        return self.data.get("output")

    @property
    def is_error(self) -> bool:
        return bool(self.data.get("isError"))

    @property
    def version(self) -> list[str] | None:
        """The digests of the tool and its files when it ran, if the record has them."""
        digests = self.data.get("version")
        return [str(digest) for digest in digests] if isinstance(digests, list) else None


class ToolCatalog(Record):
    """The tools that an MCP server or a Python file offered, so that replay need not start it."""

    __slots__ = ()
    KIND = "tool-catalog"

    @classmethod
    def key_for(cls, source: str) -> RecordKey:
        return cls.KIND, source

    @classmethod
    def encode(cls, source: str, tools: list[ModelTool]) -> JsonObject:
        return cls._encode(source=source, tools=[tool.to_json() for tool in tools])

    @property
    def key(self) -> RecordKey:
        return self.key_for(str(self.data.get("source")))

    def tools(self) -> list[ModelTool] | None:
        """Parse the tools. Return `None` if they are malformed."""
        try:
            return [ModelTool.model_validate(tool) for tool in self.data["tools"]]
        except (KeyError, TypeError, ValidationError):
            return None
