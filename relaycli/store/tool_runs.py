"""Tool runs and tool catalogues in a cassette, so that replay runs nothing."""

from collections.abc import Callable

from relaycli.core.advice import Advice, advised, worded
from relaycli.core.errors import CassetteError, ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import ModelTool, ModelToolCall, ToolResultPart
from relaycli.store.cassette import Cassette
from relaycli.store.masks.calls import masked_output, restored_output
from relaycli.store.masks.sealing import with_secrets_sealed, with_secrets_unsealed
from relaycli.store.protocol import Store
from relaycli.store.tool_records import ToolCallId, ToolCatalog, ToolOutcome, ToolStart


class ToolRun:
    """Reads and writes the records of one tool call."""

    def __init__(self, cassette: Store, call_id: ToolCallId, call: ModelToolCall) -> None:
        self._cassette = cassette
        self._id = call_id
        self._call = call
        self._attempt = 0

    def recorded_outcome(self, version: Callable[[], set[str]]) -> ToolResultPart | None:
        """Return the outcome to reuse, or `None` if the tool should be run.

        `version` gives the digests of the tool as it is now. A replay takes any outcome.
        """
        cassette = self._cassette
        outcome = cassette.find(*ToolOutcome.key_for(self._id))
        if cassette.mode == "replay":
            if isinstance(outcome, ToolOutcome):
                return self._result_of(outcome)
            raise cassette.miss(f"The cassette has no outcome for its call of '{self._call.name}'.")
        if isinstance(outcome, ToolOutcome):
            if self._is_reusable(outcome, version()):
                return self._result_of(outcome)
            self._attempt = outcome.attempt + 1
        start = cassette.find(*ToolStart.key_for(self._id))
        was_stopped = isinstance(start, ToolStart) and start.attempt >= self._attempt
        if was_stopped and not cassette.rerun_tools:
            message = advised(
                f"The tool '{self._call.name}' had started when an earlier run was stopped, and may"
                " have done its work. Check, then ",
                Advice.RERUN_TOOLS,
                ".",
            )
            raise ModelInvocationError("RUNTIME_FAILURE", worded(message, cassette.wording))
        return None

    def record_start(self) -> None:
        self._append(ToolStart.encode(self._id, self._call.name))

    def record_denial(self, result: ToolResultPart) -> None:
        self._append(ToolOutcome.encode(self._id, self._masked(result), ran=False))

    def record_outcome(self, result: ToolResultPart, version: set[str]) -> None:
        outcome = ToolOutcome.encode(self._id, self._masked(result), ran=True)
        self._append(outcome | {"version": sorted(version)})

    def _is_reusable(self, outcome: ToolOutcome, version: set[str]) -> bool:
        if outcome.is_error:
            return False
        if outcome.version is not None:
            return version.issuperset(outcome.version)
        # Running it again could repeat its effects. The cache notices edits from here on.
        if not isinstance(self._cassette, Cassette):
            self._cassette.append(outcome.data | {"version": sorted(version)})
        return True

    def _result_of(self, outcome: ToolOutcome) -> ToolResultPart:
        output = restored_output(self._cassette.masks, outcome.output)
        return ToolResultPart(
            id=self._call.id, name=self._call.name, output=output, is_error=outcome.is_error or None
        )

    def _masked(self, result: ToolResultPart) -> ToolResultPart:
        return result.replace(output=masked_output(self._cassette.masks, result.output))

    def _append(self, data: JsonObject) -> None:
        if self._attempt:
            data = data | {"attempt": self._attempt}
        self._cassette.append(data)


def record_catalog(cassette: Cassette, source: str, tools: list[ModelTool]) -> None:
    """Record the tools that `source` offers, unless the cassette already has the same list."""
    known = cassette.find(*ToolCatalog.key_for(source))
    line = with_secrets_sealed(ToolCatalog.encode(source, tools), cassette.masks.keys)
    if not isinstance(known, ToolCatalog) or known.tools() != ToolCatalog(line).tools():
        cassette.append(line)


def recorded_catalog(cassette: Cassette, source: str) -> list[ModelTool]:
    """Return the tools that `source` offered when the cassette was recorded."""
    catalog = cassette.find(*ToolCatalog.key_for(source))
    if not isinstance(catalog, ToolCatalog):
        raise cassette.miss(f"{cassette.path} was recorded without the tools of '{source}'.")
    tools = ToolCatalog(with_secrets_unsealed(catalog.data)).tools()
    if tools is None:
        raise CassetteError(f"{cassette.path}: the catalogue of '{source}' is malformed")
    return tools
