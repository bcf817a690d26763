"""Tool-call ids for one request. After a fallback, a history holds ids that others made."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable

# Mistral takes only ids of nine letters and digits, and everyone else takes those too.
_SHORT_ID_LENGTH = 9


class CallIds:
    """Makes ids unique and acceptable, in the same way each time so that prompt caches hold.

    `adapt` returns an id as the server would take it, or `None` if it needs a new one.
    """

    def __init__(self, adapt: Callable[[str], str | None]) -> None:
        self._adapt = adapt
        self._used: set[str] = set()
        self._unanswered: defaultdict[str, deque[str]] = defaultdict(deque)

    def for_call(self, call_id: str) -> str:
        sent = self._adapt(call_id)
        if not sent or sent in self._used:
            seed = f"{len(self._used)} {call_id}".encode(errors="replace")
            sent = hashlib.sha256(seed).hexdigest()[:_SHORT_ID_LENGTH]
        self._used.add(sent)
        self._unanswered[call_id].append(sent)
        return sent

    def for_result(self, call_id: str) -> str:
        waiting = self._unanswered[call_id]
        return waiting.popleft() if waiting else self._adapt(call_id) or call_id
