"""Providers' error bodies, as typed errors."""

import math
import re
from collections.abc import Mapping

from relaycli.core.codes import PROMPT_TOO_LONG, code_for_status
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import as_text
from relaycli.core.redaction import Redactor
from relaycli.models.wire.members import count
from relaycli.models.wire.rate_limits import implied_wait, retry_after_seconds

INVALID_ANSWER = "invalid_answer"
"""The `provider_code` by which `relay serve` says that the model ran, and wrote nothing usable."""

_MAX_MESSAGE_LENGTH = 2000
_STATUS_OF_ERROR_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "conflict_error": 409,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "api_error": 500,
    "server_error": 500,
    "server_is_overloaded": 503,
    "service_unavailable": 503,
    "service_unavailable_error": 503,
    "slow_down": 503,
    "timeout_error": 504,
    "overloaded_error": 529,
}
# OpenAI's and Anthropic's codes for it, then Anthropic's words where its 400 has no code.
_OUT_OF_MONEY = (
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
    r"|credit balance is too low|reached your specified [\w ]*usage limits"
)
# Gemini and xAI answer a bad key with a 400.
_BAD_KEY = r"API_KEY_INVALID|invalid_api_key|API key (not valid|expired)|Incorrect API key provided"
_TOO_LONG = (
    r"(?i)context_length_exceeded|exceed_context_size|(prompt|input) is too long"
    r"|(maximum|exceeds?( the)?( available| model's)?) (context|prompt) (length|window|size|limit)"
    r"|input token count .*(exceeds|only supports)|reduce the length of the messages"
    r"|length of all messages is too long|messages have \d+ tokens, which exceeds"
    r"|input length .*exceeds|too large for model with \d+ maximum context"
    # LM Studio, Ollama, llama.cpp, vLLM, SGLang, TGI and mistral.rs.
    r"|(greater|larger|longer) than (the )?(model's )?(context|maximum \w+) (length|size)"
    r"|loaded with context length of only|n_keep\W+\d+\W+>= n_ctx|reached context length of"
    r"|context size has been exceeded|exceeded max context length|prompt too long"
    r"|tokens\)? exceeds? (the )?context|exceeds? the maximum allowed length"
    r"|`inputs` (tokens \+ `max_new_tokens` must be|must have less than)"
    r"|sequence length is greater than"
)
# Groq and others blame the request when the model wrote a bad call. The next try may be good.
_BAD_GENERATION = {"tool_use_failed", "json_validate_failed", "output_parse_failed"}
# Anthropic's format has no member for a code.
_INVALID_ANSWER = r"The model (meant to call|called) a tool|The answer does not match the schema"


def provider_error(
    payload: object, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ModelInvocationError:
    """Build the error for a response body. Inside a stream, the status comes from the body."""
    if isinstance(payload, list) and len(payload) == 1:
        payload = payload[0]
    error = (payload.get("error") or payload) if isinstance(payload, dict) else payload
    details = error if isinstance(error, dict) else {}
    message = as_text(details.get("message") or details.get("detail") or error)
    # OpenRouter says only "Provider returned error", and keeps the cause apart.
    metadata = details.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        message += f": {as_text(metadata['raw'])}"
    message = message.strip() or "no reason given"
    labels = [str(details.get("code")), str(details.get("type"))]
    if status is None:
        known = (_STATUS_OF_ERROR_TYPE.get(label) for label in labels)
        status = count(details, "code") or next(filter(None, known), None)
    text = f"{labels} {details.get('details')} {message}"
    if labels[0] in _BAD_GENERATION:
        return ModelInvocationError("RUNTIME_FAILURE", message, True, status=status)
    if status == 400 and re.search(_BAD_KEY, text):
        return ModelInvocationError("AUTHENTICATION_FAILED", message, status=status)
    if status == 429 and "Request too large" in message:  # No wait would make it fit.
        return ModelInvocationError("RATE_LIMITED", message, False, status=status)
    retry_after = retry_after_seconds(headers or {})
    if status == 429 and retry_after is None:
        retry_after = implied_wait(as_text(error), headers or {})
    if (status == 402 and retry_after is None) or re.search(_OUT_OF_MONEY, text):
        retry_after = math.inf
    code = code_for_status(status) if status else "RUNTIME_FAILURE"
    provider_code = _provider_code(labels[0], text)
    if provider_code == PROMPT_TOO_LONG and (status or 500) >= 500:  # No retry would make it fit.
        code = "INVALID_REQUEST"
    failure = ModelInvocationError(code, message, status=status, retry_after=retry_after)
    failure.provider_code = provider_code
    return failure


def _provider_code(code: str, text: str) -> str | None:
    """Return the code that clients act on. Two of them are known by their text."""
    if re.search(_TOO_LONG, text):
        return PROMPT_TOO_LONG
    if re.search(_INVALID_ANSWER, text):
        return INVALID_ANSWER
    return code if re.fullmatch(r"[a-z]+(_[a-z]+)+", code) else None


def name_server(error: ModelInvocationError, server: str, redactor: Redactor) -> None:
    """Start an error's message with who sent it, and mask any key in it."""
    outcome = f"answered {error.status}" if error.status else "failed"
    # Masked before it is cut, or half a key would survive.
    error.message = f"{server} {outcome}: {redactor.text(error.message)[:_MAX_MESSAGE_LENGTH]}"


def server_words(error: ModelInvocationError) -> str:
    """Return an error's message without what `name_server` put before it."""
    return re.sub(r"^\S+ answered \d+: ", "", error.message)
