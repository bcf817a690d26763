"""A view of one call at the level of HTTP, for `relay conformance`."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from relaycli.core.plumbing.jsontext import JsonObject


@dataclass(slots=True, eq=False, repr=False)
class HttpExchange:
    """One request, and its response as far as it was read. Nothing in it is masked."""

    url: str
    route: str
    headers: Mapping[str, str]
    body: JsonObject
    status: int = 0
    """0 if no response came."""
    response_headers: Mapping[str, str] = field(default_factory=dict)
    content: bytearray = field(default_factory=bytearray)
    is_whole: bool = False
    """Whether the response was read to its end, or to its format's last event."""
    sent_at: float = field(default_factory=time.time)
    seconds: float = 0

    def add(self, chunk: bytes) -> None:
        """Take the next piece of the response."""
        self.content += chunk
        self.seconds = time.time() - self.sent_at


class Adaptation(NamedTuple):
    """A change that a back end made to a request, because the server rejected it."""

    setting: str
    """The field of the dialect that changed, or `api` for a change of format."""
    reason: str
    rejected: HttpExchange | None


@dataclass(slots=True, kw_only=True)
class Inspection:
    """Decides how a call is first sent, and collects what became of it."""

    dialect: Mapping[str, object] = field(default_factory=dict)
    """Fields of the back end's dialect to replace, for this call alone."""
    edit_body: Callable[[JsonObject], JsonObject] = dict
    exchanges: list[HttpExchange] = field(default_factory=list)
    adaptations: list[Adaptation] = field(default_factory=list)

    def note_adaptation(self, setting: str, reason: str) -> None:
        """Note that the latest request was rejected, and what is changed for the next."""
        rejected = self.exchanges[-1] if self.exchanges else None
        self.adaptations.append(Adaptation(setting, reason, rejected))
