"""Mapping litellm's errors to typed ones, by their causes: it reports most failures as a 500."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relaycli.core.codes import code_for_status
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import parse_json
from relaycli.core.redaction import Redactor
from relaycli.models.wire.errors import name_server, provider_error

_MAX_REASON_LENGTH = 500
_LABELS = re.compile(r"^(?:[\w.]+(?:Error: |Exception ?[-:] ))+")
_NO_CREDENTIALS = re.compile(r"(?i)missing [\w ]*(?:api key|credentials)|locate credentials")


@contextmanager
def typed_errors(
    where: str, redactor: Redactor, kinds: tuple[type[Exception], ...]
) -> Iterator[None]:
    """Raise errors of these `kinds` as typed ones that name the model and hold no key."""
    try:
        yield
    except kinds as raised:
        error = raised if isinstance(raised, ModelInvocationError) else _convert(raised, redactor)
        name_server(error, where, redactor)
        raise error from None


def _convert(error: Exception, redactor: Redactor) -> ModelInvocationError:
    import httpx

    causes = list(_causes(error))
    # Redacted before it is cut, or half a key would survive.
    reason = _LABELS.sub("", redactor.text(str(error))).partition("\nTraceback")[0]
    reason = reason.strip()[:_MAX_REASON_LENGTH]
    for cause in causes:
        if isinstance(cause, httpx.HTTPStatusError):
            return _status_error(cause.response, reason, redactor)
        if isinstance(cause, httpx.TransportError):
            unreachable = isinstance(cause, httpx.ConnectError)
            what = "cannot connect" if unreachable else "lost the connection"
            message = f"{what} ({str(causes[-1]) or type(cause).__name__})"
            return ModelInvocationError("PROVIDER_UNAVAILABLE", message, unreachable=unreachable)
    if _NO_CREDENTIALS.search(reason):
        return ModelInvocationError("AUTHENTICATION_FAILED", reason)
    status = getattr(error, "status_code", 500)
    if status == 400:  # litellm's own refusal, which is learnt from like a server's.
        return provider_error(reason, status)
    # litellm makes up a 422 or a 500 for a reply that it cannot read.
    if status not in (422, 500) or type(error).__name__ == "MidStreamFallbackError":
        return ModelInvocationError(code_for_status(status), reason)
    return ModelInvocationError("RUNTIME_FAILURE", f"litellm got no model's reply: {reason}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    # An error of ours in the chain belongs to an earlier attempt.
    while error and id(error) not in seen and not isinstance(error, ModelInvocationError):
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _status_error(response: Any, reason: str, redactor: Redactor) -> ModelInvocationError:
    import httpx

    try:
        payload = redactor.json(parse_json(response.text))
    except (ValueError, httpx.StreamError):
        payload = reason
    return provider_error(payload, response.status_code, response.headers)
