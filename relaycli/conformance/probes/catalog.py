"""The list of probes, and what each needs of a back end."""

from collections.abc import Sequence

from relaycli.conformance.probes import files, forcing, limits, protocol, recall, schemas, tools
from relaycli.conformance.probes.cancellation import cancellation
from relaycli.conformance.probes.probe import Probe
from relaycli.conformance.replies.defects import WIRE_FORMAT
from relaycli.core.errors import UsageError, suggest

LONG_PROMPT = Probe("long-prompt", recall.long_prompt, 2)

PROBES = (
    Probe("text", recall.text, 2),
    Probe("system-prompt", recall.system_prompt, 4),
    Probe("earlier-turn", recall.earlier_turn, 4),
    Probe("non-ascii", recall.non_ascii, 2),
    Probe("token-limit", limits.token_limit, 2, ("limit",)),
    Probe("other-token-limit", limits.other_token_limit, 1, ("http",)),
    Probe("stop-sequence", limits.stop_sequence, 2),
    Probe("forced-tool", forcing.forced_tool, 2, ("tools",)),
    Probe("named-tool", forcing.named_tool, 2, ("tools",)),
    Probe("auto-tool", tools.auto_tool, 2, ("tools", "choice")),
    Probe("no-tool", tools.no_tool, 1, ("http",)),
    Probe("parallel-calls", tools.parallel_calls, 2, ("tools", "choice")),
    Probe("empty-call", tools.empty_call, 1, ("http",)),
    Probe("cut-call", forcing.cut_call, 1, ("http",)),
    Probe("tool-result", tools.tool_result, 5, ("tools",)),
    Probe("nested-schema", forcing.nested_schema, 2, ("tools",)),
    Probe("strict-tool", forcing.strict_tool, 1, ("http",)),
    Probe("schema-enforced", schemas.schema_enforced, 2, ("http",)),
    Probe("schema-descriptions", schemas.schema_descriptions, 2, ("tools",)),
    Probe("emulated-auto-tool", tools.auto_tool, 2, ("tools",), emulated=True),
    Probe("emulated-tool-result", tools.tool_result, 5, ("tools",), emulated=True),
    Probe("image", files.image, 2),
    Probe("pdf", files.pdf, 2),
    Probe("streaming", protocol.streaming, 1, ("streaming",)),
    Probe("unstreamed", protocol.unstreamed, 2, ("http", "streaming")),
    Probe("unstreamed-tool", forcing.unstreamed_tool, 2, ("http", "streaming")),
    Probe("usage", protocol.usage, 2, ("usage",)),
    Probe("unknown-model", protocol.unknown_model, 1),
    LONG_PROMPT,
    # The last to call, since a server that keeps generating would hold up the others.
    Probe("cancellation", cancellation, 3, ("abort",)),
    Probe(WIRE_FORMAT, protocol.wire_format, 0, ("http",)),
)


def probes_named(names: Sequence[str]) -> list[Probe]:
    """Return these probes in the order in which they run. Raises `UsageError`."""
    known = [probe.name for probe in PROBES]
    for name in names:
        if name not in known:
            raise UsageError(f"There is no probe '{name}'. {suggest(name, known)}")
    return [probe for probe in PROBES if probe.name in names]
