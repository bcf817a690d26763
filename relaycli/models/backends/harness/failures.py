"""Classifying a CLI's error text: by HTTP status if it gives one, and otherwise by phrases."""

import math
import re

from relaycli.core.codes import ModelInvocationErrorCode, code_for_status
from relaycli.core.errors import ModelInvocationError

_STATUS = r"(?:status(?: code)?|HTTP|API Error):? ([45]\d\d)"
_EXHAUSTED = {
    r"usage[ _]limit|(?:hit|reached) your (?:[\w-]+ ){0,2}limit"
    r"|(?:session|weekly|5-hour) limit": "usage limit reached",
    r"quota exceeded|insufficient_quota|exceeded your current quota": "quota exhausted",
    r"credit balance is too low|insufficient (?:balance|credits)": "credit exhausted",
}
_UNREACHABLE = (
    r"connection[ _](?:refused|failed)|ECONNREFUSED|ENOTFOUND|(?:cannot|unable to) connect"
    r"|waiting for network|failed to lookup address|network is unreachable"
)
_PHRASES: dict[ModelInvocationErrorCode, str] = {
    "RATE_LIMITED": r"rate[ _-]?limit(?:s|ed|_error|_exceeded)?|too many requests",
    "AUTHENTICATION_FAILED": (
        r"not (?:logged in|authenticated)|no_credential|unauthorized|ProviderAuthError"
        r"|authentication[ _](?:failed|error|required)|(?:invalid|incorrect|missing) api key"
        r"|api key is missing|(?:log|sign) in again|run /login|token (?:has )?expired"
    ),
    "INVALID_REQUEST": (
        r"prompt[ _](?:is )?too[ _]long|context window|ContextOverflowError|input exceeds"
        r"|model not found|model \S+ does not exist|invalid_request_error|invalid schema"
        r"|not (?:a )?valid JSON"
    ),
    "PROVIDER_UNAVAILABLE": (
        rf"{_UNREACHABLE}|overloaded|high demand|at capacity|stream disconnected|timed out"
        r"|internal server error|server had an error|service unavailable|bad gateway"
        r"|connection (?:error|reset|closed|lost)|ECONNRESET"
    ),
}
_REJECTED_OPTION = (
    r"unknown (?:option|argument|feature flag|configuration field)|unexpected argument"
)
_RESET = (
    r"(?:resets?|try again) (?:at |in )?"
    r"(?:[A-Z][a-z]{2} \d{1,2}(?:st|nd|rd|th)?,? (?:\d{4} |at )?)?"
    r"\d[\d:.]*(?<!\.)(?: ?(?:[ap]m|m?s|(?:second|minute|hour|day)s?)\b)?(?: \([\w/+-]{1,40}\))?"
)
_WAIT = r"try again in (\d{1,9}(?:\.\d+)?) ?(?:s|seconds?)"


def _find(phrases: str, text: str) -> re.Match[str] | None:
    return re.search(rf"\b(?:{phrases})(?!\w)", text, re.IGNORECASE)


def rate_limited(
    name: str, text: str, status: int | None, wait: float | None
) -> ModelInvocationError:
    """Build a rate-limit error from fixed phrases. The CLI's text may name the user's account."""
    exhausted = next((reason for regex, reason in _EXHAUSTED.items() if _find(regex, text)), None)
    reason = exhausted or "rate limit reached"
    if reset := re.search(_RESET, text, re.IGNORECASE):
        reason += f"; {reset[0]}"
    if exhausted:
        wait = math.inf
    elif wait is None:
        # No CLI passes Retry-After on, and a login's limit seldom lifts within seconds.
        stated = _find(_WAIT, text)
        wait = float(stated[1]) if stated else math.inf
    return ModelInvocationError(
        "RATE_LIMITED", f"{name} rate limited: {reason}", status=status, retry_after=wait
    )


def classify_error(
    name: str,
    login: str,
    text: str,
    *,
    kind: str = "",
    status: int | None = None,
    wait: float | None = None,
) -> ModelInvocationError | None:
    """Return the error for a CLI's message, if it is of a known sort.

    `kind` is the CLI's own label for the failure.
    """
    clues = f"{text}\n{kind}"
    if status is None and (stated := _find(_STATUS, clues)):
        status = int(stated[1])
    code = _code(clues, status)
    if code == "RATE_LIMITED":
        return rate_limited(name, clues, status, wait)
    if code == "AUTHENTICATION_FAILED":
        message = f"{name} authentication failed. Log in with `{login}`. It said: {text}"
    elif status is None and _find(_REJECTED_OPTION, clues):
        code = "RUNTIME_FAILURE"
        message = (
            f"{name} does not know an option that relay passes."
            f" Install a version that relay's manual lists. It said: {text}"
        )
    elif code is None:
        return None
    else:
        message = f"{name} failed: {text}"
    unreachable = status is None and bool(_find(_UNREACHABLE, clues))
    return ModelInvocationError(
        code, message, status=status, retry_after=wait, unreachable=unreachable
    )


def _code(clues: str, status: int | None) -> ModelInvocationErrorCode | None:
    if status != 401 and any(_find(phrases, clues) for phrases in _EXHAUSTED):
        return "RATE_LIMITED"
    if status is not None:
        return code_for_status(status)
    return next((code for code, phrases in _PHRASES.items() if _find(phrases, clues)), None)
