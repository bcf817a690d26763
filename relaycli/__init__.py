"""Run recipes and chats on any language model, record each call, replay it with no key.

Importing this package loads nothing else. Each name is imported when it is first used.
"""

from importlib import import_module

__version__ = "0.1.0"

_EXPORTS = {
    "store.memory": ("RecordingModelRuntime", "ReplayModelRuntime"),
    "store.verify": ("read_records",),
    "store.cassette": ("Cassette",),
    "config.schema": ("CompositeProfile", "ModelProfile"),
    "conformance.contract": (
        "PhysicalBatchConformanceReport",
        "RuntimeConformanceReport",
        "check_physical_batch_conformance",
        "check_runtime_conformance",
    ),
    "project.blocking": ("apply", "run_sync"),
    "core.codes": ("ModelInvocationErrorCode",),
    "core.digest": ("canonical_json", "invocation_digest"),
    "core.errors": (
        "AllCandidatesFailedError",
        "CassetteError",
        "IncompleteAnswerError",
        "ModelInvocationError",
        "ProviderUnavailableError",
        "RelayError",
        "ReplayMissError",
        "RequestCancelledError",
        "RequestTimeoutError",
        "UsageError",
    ),
    "core.file_part": ("FilePart",),
    "core.outcomes": (
        "FulfilledOutcome",
        "ModelBatchInvocationOutcome",
        "ModelInvocationFailure",
        "RejectedOutcome",
    ),
    "core.runtime": ("BatchModelRuntime", "CancelToken", "ModelInvocationOptions", "ModelRuntime"),
    "core.types": (
        "InvocationReplayRecord",
        "JsonSchema",
        "ModelInvocationRequest",
        "ModelInvocationResult",
        "ModelMessage",
        "ModelMessageContentPart",
        "ModelRuntimeCapabilities",
        "ModelSource",
        "ModelTool",
        "ModelToolCall",
        "ModelToolChoice",
        "ModelUsage",
        "Citation",
        "Sampling",
        "TextPart",
        "ToolCallPart",
        "ToolResultPart",
    ),
    "models.layers.availability": ("with_availability_cache",),
    "engine.session_options": ("SessionOptions", "StopCondition", "step_count_is"),
    "engine.recipe": ("Recipe", "recipe"),
    "engine.results": ("SendResult", "Shortfall", "StepResult"),
    "engine.runner": ("Runner", "send"),
    "project.project": ("Project",),
    "evals.scores": ("EvalScore",),
    "runs.output.outcomes": ("RowOutcome",),
    "models.backends.provider": ("Provider",),
    "models.backends.settings": ("ProviderSettings",),
    "models.layers.queue": ("ProviderQueue",),
    "models.backends.anthropic": ("create_anthropic_runtime",),
    "models.backends.catalog": (
        "MODEL_RUNTIME_PROFILES",
        "create_model_runtime_profile",
        "parse_model_runtime_profile",
    ),
    "models.backends.fake": ("FakeModelRuntime",),
    "models.backends.harness.claude_code": (
        "create_claude_code_codec",
        "create_claude_code_runtime",
    ),
    "models.backends.harness.codex": ("create_codex_codec", "create_codex_runtime"),
    "models.backends.harness.opencode": ("create_opencode_codec", "create_opencode_runtime"),
    "models.backends.harness.transport": (
        "ProcessInvocation",
        "ProcessOutput",
        "ProcessRuntimeCodec",
        "create_process_runtime",
    ),
    "engine.tools.base": ("DiscoverableTool", "ToolError"),
    "engine.tools.command": ("command_tool",),
    "engine.tools.function": ("function_tool",),
    "engine.tools.mcp": ("mcp_tools",),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'relaycli' has no attribute '{name}'")
    return getattr(import_module(f"relaycli.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
