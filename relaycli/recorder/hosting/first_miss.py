"""Reporting the first replay miss to a client that retries a request in other forms."""

import time
from collections.abc import Mapping

# Claude Code tries a dozen, and shows only the last error.
_SESSION_HEADER = "x-claude-code-session-id"
_SECONDS_BETWEEN_TRIES = 5


class FirstMiss:
    """Repeats a client's first miss for those that follow it within seconds."""

    def __init__(self) -> None:
        self._session: str | None = None
        self._message = ""
        self._expires = 0.0

    def repeated(self, headers: Mapping[str, str]) -> str | None:
        """Return the first miss's message, if this request is a retry of it."""
        is_same = self._session and self._session == headers.get(_SESSION_HEADER)
        if not is_same or time.monotonic() > self._expires:
            return None
        return self.keep(headers, self._message)

    def keep(self, headers: Mapping[str, str], message: str) -> str:
        self._session, self._message = headers.get(_SESSION_HEADER), message
        self._expires = time.monotonic() + _SECONDS_BETWEEN_TRIES
        return message

    def forget(self) -> None:
        self._session = None
