"""What a stop reason says about a reply. An answer is complete only on evidence."""

from typing import Literal

StopKind = Literal["unstated", "finished", "calls", "limit", "refused", "other"]

NO_ENDING = "unknown"
"""The stop reason of a stream that ended with neither a reason nor usage."""

_REASONS: dict[StopKind, tuple[str, ...]] = {
    "unstated": ("", "null", "none"),
    "finished": (
        *("stop", "end_turn", "stop_sequence", "complete", "completed"),
        *("eos", "eos_token", "end_of_text", "end_of_turn"),
        *("endoftext", "stop_word", "stop_token", "stop_string"),
        *("end", "finish", "finished", "done", "success", "normal", "finish_reason_stop"),
    ),
    "calls": ("tool_calls", "tool_call", "tool_use", "function_call"),
    "limit": ("length", "max_tokens", "max_output_tokens", "model_length", "token_limit"),
    "refused": ("content_filter", "refusal", "sensitive"),
}
_KINDS = {reason: kind for kind, reasons in _REASONS.items() for reason in reasons}


def stop_kind(reason: str | None) -> StopKind:
    """Classify a stop reason, in any spelling. One that is not listed is `other`."""
    return _KINDS.get((reason or "").lower().replace("-", "_"), "other")


def is_success(reason: str | None) -> bool:
    """Whether the model ended its reply by itself, as far as anyone has said."""
    return stop_kind(reason) in ("unstated", "finished", "calls")
