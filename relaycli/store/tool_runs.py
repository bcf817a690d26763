"""Tool runs and tool catalogues in a cassette, so that replay runs nothing."""

from relaycli.core.advice import Advice, advised, worded
from relaycli.core.errors import CassetteError, ModelInvocationError
from relaycli.core.types import ModelTool, ModelToolCall, ToolResultPart
from relaycli.store.cassette import Cassette
from relaycli.store.masks.calls import masked_output, restored_output
from relaycli.store.masks.sealing import with_secrets_sealed, with_secrets_unsealed
from relaycli.store.protocol import Store
from relaycli.store.records import ToolCallId, ToolCatalog, ToolOutcome, ToolStart


class ToolRun:
    """Reads and writes the records of one tool call."""

    def __init__(self, cassette: Store, call_id: ToolCallId, call: ModelToolCall) -> None:
        self._cassette = cassette
        self._id = call_id
        self._call = call

    def recorded_outcome(self) -> ToolResultPart | None:
        """Return the outcome to replay, or `None` if the tool should be run."""
        cassette, call = self._cassette, self._call
        outcome = cassette.find(*ToolOutcome.key_for(self._id))
        # A call that was denied costs nothing to ask again, and may now be allowed.
        if isinstance(outcome, ToolOutcome) and (outcome.ran or cassette.mode == "replay"):
            output = restored_output(cassette.masks, outcome.output)
            return ToolResultPart(
                id=call.id, name=call.name, output=output, is_error=outcome.is_error or None
            )
        if cassette.mode == "replay":
            raise cassette.miss(f"The cassette has no outcome for its call of '{call.name}'.")
        if cassette.find(*ToolStart.key_for(self._id)) and not cassette.rerun_tools:
            message = advised(
                f"The tool '{call.name}' had started when an earlier run was stopped, and may have"
                " done its work. Check, then ",
                Advice.RERUN_TOOLS,
                ".",
            )
            raise ModelInvocationError("RUNTIME_FAILURE", worded(message, cassette.wording))
        return None

    def record_start(self) -> None:
        self._cassette.append(ToolStart.encode(self._id, self._call.name))

    def record_outcome(self, result: ToolResultPart, *, ran: bool) -> None:
        result = result.replace(output=masked_output(self._cassette.masks, result.output))
        self._cassette.append(ToolOutcome.encode(self._id, result, ran=ran))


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
    if (tools := ToolCatalog(with_secrets_unsealed(catalog.data)).tools()) is None:
        raise CassetteError(f"{cassette.path}: the catalogue of '{source}' is malformed")
    return tools
