"""Tool runs and tool catalogues in a cassette, so that replay runs nothing."""

from pydantic import ValidationError

from relaycli.cassette.file import SCHEMA_VERSION
from relaycli.cassette.store import Cassette
from relaycli.core.errors import CassetteError, ModelInvocationError, ReplayMissError
from relaycli.core.types import ModelTool, ModelToolCall, ToolResultPart
from relaycli.plumbing.jsontext import JsonObject


class ToolRun:
    """The lines for one call: the `position`th of the reply recorded as `invocation`."""

    def __init__(
        self, cassette: Cassette, invocation: str, position: int, call: ModelToolCall
    ) -> None:
        self._cassette = cassette
        self._key = (invocation, str(position))
        self._call = call
        self._head = {"invocation": invocation, "call": position, "name": call.name}

    def recorded_outcome(self) -> ToolResultPart | None:
        """The outcome to replay, or `None` if the tool is to be run."""
        cassette, call = self._cassette, self._call
        outcome = cassette.find("tool-outcome", *self._key)
        # A call that was refused costs nothing to ask again, and may now be allowed.
        if outcome and (outcome.data.get("ran", True) or cassette.mode == "replay"):
            output, failed = outcome.data.get("output"), outcome.data.get("isError") or None
            return ToolResultPart(id=call.id, name=call.name, output=output, is_error=failed)
        if cassette.mode == "replay":
            raise ReplayMissError(f"{cassette.path} has no outcome for its call of '{call.name}'.")
        if cassette.find("tool-start", *self._key) and not cassette.rerun_tools:
            raise ModelInvocationError(
                "RUNTIME_FAILURE",
                f"The tool '{call.name}' had started when an earlier run was stopped, and may have"
                " done its work. Check, then pass --rerun-tools to run it again.",
            )
        return None

    def record_start(self) -> None:
        self._cassette.append(_line("tool-start", self._head))

    def record_outcome(self, result: ToolResultPart, *, ran: bool) -> None:
        outcome = {"output": result.output, "isError": bool(result.is_error), "ran": ran}
        self._cassette.append(_line("tool-outcome", self._head | outcome))


def record_catalog(cassette: Cassette, source: str, tools: list[ModelTool]) -> None:
    listed = [tool.to_json() for tool in tools]
    known = cassette.find("tool-catalog", source)
    if known is None or known.data.get("tools") != listed:
        cassette.append(_line("tool-catalog", {"source": source, "tools": listed}))


def recorded_catalog(cassette: Cassette, source: str) -> list[ModelTool]:
    if (line := cassette.find("tool-catalog", source)) is None:
        raise ReplayMissError(f"{cassette.path} was recorded without the tools of '{source}'.")
    try:
        return [ModelTool.model_validate(tool) for tool in line.data["tools"]]
    except (KeyError, TypeError, ValidationError):
        raise CassetteError(f"{cassette.path}: the catalogue of '{source}' is malformed") from None


def _line(kind: str, fields: JsonObject) -> JsonObject:
    return {"schemaVersion": SCHEMA_VERSION, "kind": kind, **fields}
