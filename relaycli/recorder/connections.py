"""Which of a program's connections are recorded, and what became of the others."""

from collections.abc import Callable, Collection
from typing import Literal

from relaycli.config.recording import RecorderSettings
from relaycli.core.advice import Advice, Wording, advised, worded
from relaycli.core.plumbing.connecting import Origin
from relaycli.core.plumbing.urls import plain_host
from relaycli.models.wire.hosts import is_model_route, model_host
from relaycli.recorder.transport.heads import Head

_MAX_HOSTS_NAMED = 100
_NOT_HTTP = "only HTTP that goes through relay's proxy can be replayed"


class Connections:
    """Decides on one tape's connections. `held` returns the hosts that its cassette has."""

    def __init__(
        self,
        settings: RecorderSettings,
        wording: Wording,
        held: Callable[[], Collection[str]],
        on_refusal: Callable[[str], object],
        *,
        is_replay: bool,
    ) -> None:
        self.untouched: dict[str, None] = {}
        """The hosts that were reached, and neither recorded nor allowed by name."""
        self._settings = settings
        self._wording = wording
        self._held = held
        self._on_refusal = on_refusal
        self._is_replay = is_replay
        self._is_trusted: dict[str, bool] = {}

    def treatment(
        self, origin: Origin, head: Head | None = None
    ) -> Literal["record", "allow", "other"]:
        """Decide on a connection. `head` is its first request, if that could be read."""
        host, settings = plain_host(origin.host), self._settings
        if any(each.matches(host, origin.port) for each in settings.allow_hosts):
            return "allow"
        is_named = any(each.matches(host, origin.port) for each in settings.record_hosts)
        is_for_model = model_host(host) or (head and is_model_route(head.method, head.path))
        return "record" if is_named or is_for_model or origin.name in self._held() else "other"

    def let_through(self, origin: Origin, head: Head | None = None) -> str | None:
        """Take note of a connection that is not recorded. Return why it is refused, if it is."""
        treatment = self.treatment(origin, head)
        if treatment == "allow":
            return None
        if not (self._is_replay and (treatment == "record" or self._settings.offline)):
            if len(self.untouched) < _MAX_HOSTS_NAMED:
                self.untouched[origin.name] = None
            return None
        offline = advised("this replay is offline. Record it with ", Advice.RECORD_HOST)
        cause = _NOT_HTTP if treatment == "record" else offline
        refusal = advised(
            f"A connection to {origin.name} was refused: ",
            cause,
            ". ",
            Advice.ALLOW_HOST,
            " would let it through.",
        )
        refusal = worded(refusal, self._wording)
        self._on_refusal(refusal)
        return refusal

    def note_handshake(self, origin: Origin, *, succeeded: bool) -> None:
        """Take note of whether a client has accepted relay's certificate."""
        self._is_trusted[origin.name] = succeeded or self._is_trusted.get(origin.name, False)

    def take_distrust(self) -> list[str]:
        """Name each host with which no handshake has succeeded. One may fail for other reasons."""
        hosts = [host for host, is_trusted in self._is_trusted.items() if not is_trusted]
        self._is_trusted.clear()
        cure = advised(
            "Have it trust the file that SSL_CERT_FILE names, or leave that host unrecorded with ",
            Advice.ALLOW_HOST,
            ".",
        )
        return [
            f"A client refused relay's certificate for {host}. {worded(cure, self._wording)}"
            for host in hosts
        ]
