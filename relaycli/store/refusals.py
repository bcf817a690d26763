"""A content filter's refusal, stored like a reply so that an eval does not ask until it passes.

Any other error may come of the server or the account, which can be mended, so it is not stored.
"""

import re

from relaycli.core.errors import AllCandidatesFailedError, ModelInvocationError
from relaycli.core.types import ModelInvocationResult
from relaycli.store.records import Invocation

_FILTERED = re.compile(
    r"content.?(filter|polic|management|exists risk)|usage.polic|policy.violation|invalid_prompt"
    r"|moderat|safety|guardrail|flagged|filtered|blocked|prohibited|inappropriate",
    re.IGNORECASE,
)


def is_refusal(error: ModelInvocationError) -> bool:
    """Whether a server turned a request down for what it says."""
    if isinstance(error, AllCandidatesFailedError):
        return all(is_refusal(cause) for cause in error.causes.values())
    if error.code != "INVALID_REQUEST" or error.status is None:
        return False
    return bool(_FILTERED.search(f"{error.provider_code} {error.message}"))


def as_reply(error: ModelInvocationError, profile: str) -> ModelInvocationResult:
    """Return the reply that stands for a refusal in a record."""
    return ModelInvocationResult(
        provider="filter",
        model=profile,
        output_text=error.message,
        stop_reason="content_filter",
        profile=profile,
    )


def as_error(record: Invocation) -> ModelInvocationError:
    """Return the error that such a record stands for."""
    message = str(record.result_json.get("outputText"))
    return ModelInvocationError("INVALID_REQUEST", message, status=record.refusal_status)
