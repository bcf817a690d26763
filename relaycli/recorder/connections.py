"""Which of a program's connections are recorded, and what became of the others."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from ipaddress import ip_address
from typing import Literal

from relaycli.config.recording import HostPattern, RecorderSettings
from relaycli.core.advice import Advice, Wording, advised, worded
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.connecting import Origin
from relaycli.core.plumbing.network import is_this_machine
from relaycli.core.plumbing.urls import plain_host
from relaycli.models.wire.hosts import is_model_route, model_host
from relaycli.recorder.transport.heads import Head
from relaycli.recorder.vendors import VENDORS

_MAX_NAMED = 100
_HTTPS_PORT = 443
_OLLAMA_PORT, _LM_STUDIO_PORT = 11434, 1234
_BASE_URL_VARIABLES = ["OLLAMA_HOST", *(name for each in VENDORS for name in each.url_variables)]
# A client that is set up with one of these reaches any model through it.
_PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy")
_NOT_HTTP = "only HTTP that goes through relay's proxy can be replayed"


class Connections:
    """Decides on one tape's connections. `held` returns the hosts that its cassette has.

    A refusal goes to `on_refusal`, and a connection that a replay would refuse to `on_fault`.
    """

    def __init__(
        self,
        settings: RecorderSettings,
        wording: Wording,
        environment: Mapping[str, str],
        held: Callable[[], Collection[str]],
        *,
        on_refusal: Callable[[str], object],
        on_fault: Callable[[str], object],
        is_replay: bool,
    ) -> None:
        self.untouched: dict[str, None] = {}
        """The hosts that were reached, and neither recorded nor allowed by name."""
        self.refusals: set[str] = set()
        self.strays: list[str] = []
        """The connections that went around relay while it recorded."""
        self.expects_strays = False
        """Whether a test makes relay's own calls, which are recorded without the proxy."""
        self.is_replay = is_replay
        self.is_offline = settings.offline
        self._settings = settings
        self._wording = wording
        self._environment = environment
        self._held = held
        self._on_refusal = on_refusal
        self._on_fault = on_fault
        self._is_trusted: dict[str, bool] = {}
        self._turned_away: Counter[str] = Counter()
        self._unseen: dict[str, None] = {}

    def treatment(
        self, origin: Origin, head: Head | None = None
    ) -> Literal["record", "allow", "other"]:
        """Decide on a connection. `head` is its first request, if that could be read."""
        host = plain_host(origin.host)
        if any(each.matches(host, origin.port) for each in self._settings.allow_hosts):
            return "allow"
        is_named = any(each.matches(host, origin.port) for each in self._named)
        is_on_route = head and is_model_route(head.method, head.path)
        is_for_model = is_on_route or model_host(host) or origin.port == _OLLAMA_PORT
        return "record" if is_named or is_for_model or origin.name in self._held() else "other"

    def is_barred(self, origin: Origin) -> bool:
        """Whether a replay refuses a connection that goes straight to this server."""
        treatment = self.treatment(origin)
        if treatment != "other":
            return treatment == "record"
        host, port = plain_host(origin.host), origin.port
        if self.is_offline or port == _LM_STUDIO_PORT:
            return True
        if port == _HTTPS_PORT and host != "localhost":
            return True
        return any(_is_same(server, host, port) for server in self._model_servers())

    def names_for(self, address: Origin) -> list[str]:
        """List the hosts that would change `is_barred` if they were at this address."""
        others = self._settings.allow_hosts if self.is_barred(address) else self._model_servers()
        names = (each.name for each in others if each.port in (None, address.port))
        return [name for name in names if _is_resolvable(name)]

    def model_ports(self) -> set[int]:
        """Return the ports on which a model may be."""
        own = (server.port for server in self._model_servers() if server.port)
        return {_HTTPS_PORT, _OLLAMA_PORT, _LM_STUDIO_PORT, *own}

    def let_through(self, origin: Origin, head: Head | None = None) -> str | None:
        """Take note of a connection that is not recorded. Return why it is refused, if it is."""
        treatment = self.treatment(origin, head)
        if treatment == "allow":
            return None
        if not (self.is_replay and (treatment == "record" or self.is_offline)):
            self._note_untouched(origin.name)
            return None
        offline = advised("this replay is offline. Record it with ", Advice.RECORD_HOST)
        cause = _NOT_HTTP if treatment == "record" else offline
        return self._refuse(f"A connection to {origin.name}", cause)

    def let_through_directly(self, origin: Origin, process: str) -> str | None:
        """Like `let_through`, for a process that goes around the proxy."""
        shown = origin.name if _is_resolvable(origin.host) else origin.address
        if not self.is_barred(origin):
            if self.treatment(origin) == "other" and plain_host(origin.host) != "localhost":
                self._note_untouched(shown)
            return None
        connection = f"A connection from {process} to {shown}"
        cure = "Give its client relay's base-URL or proxy variables"
        if self.treatment(origin) == "other":
            cure = advised(cure, ", and record that host with ", Advice.RECORD_HOST)
        if self.is_replay:
            cause = "this replay is offline" if self.is_offline else "it may lead to a model"
            return self._refuse(connection, advised(f"it went around relay, and {cause}. ", cure))
        if not self.expects_strays and len(self.strays) < _MAX_NAMED:
            fault = f"{connection} went around relay, so it is not recorded, and will not replay. "
            self.strays.append(self._with_way_out(advised(fault, cure)))
            self._on_fault(self.strays[-1])
        return None

    def note_handshake(self, origin: Origin, *, succeeded: bool) -> None:
        """Take note of whether a client has accepted relay's certificate."""
        self._is_trusted[origin.name] = succeeded or self._is_trusted.get(origin.name, False)

    def note_login(self, origin: Origin, *, succeeded: bool) -> None:
        """Take note of whether a client sent the proxy's password. Some wait to be asked for it."""
        if succeeded:
            self._turned_away -= Counter([origin.name])
        elif len(self._turned_away) < _MAX_NAMED:
            self._turned_away[origin.name] += 1

    def note_unseen(self, process: str) -> None:
        """Take note of a process that the guard had to let through."""
        self._unseen[process.partition(" (pid")[0]] = None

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

    def warnings(self) -> list[str]:
        """Name the clients that the proxy turned away, and those that the guard could not see."""
        turned_away = [
            f"A client of {host} got a 407, since it did not send the proxy's password. "
            "Give it the user name and the password in HTTPS_PROXY too."
            for host in self._turned_away
        ]
        unseen = [
            f"The guard against live calls was not enforced for {program}: "
            "the system does not let relay see where it connects."
            for program in self._unseen
        ]
        return [*turned_away, *unseen] if self.is_replay else turned_away

    @cached_property
    def _named(self) -> list[HostPattern]:
        """The servers that are recorded on any route."""
        return [*self._settings.record_hosts, *self._servers_in(_BASE_URL_VARIABLES)]

    @cached_property
    def _proxies(self) -> list[HostPattern]:
        return self._servers_in(_PROXY_VARIABLES)

    def _model_servers(self) -> list[HostPattern]:
        return [*self._named, *self._proxies, *filter(None, map(_held_server, self._held()))]

    def _servers_in(self, variables: Collection[str]) -> list[HostPattern]:
        servers = []
        for url in filter(None, map(self._environment.get, variables)):
            if ":" not in url:  # A bare OLLAMA_HOST is on Ollama's own port, which is known.
                continue
            with suppress(ValueError):
                origin = Origin.of(url.strip() if "://" in url else f"http://{url.strip()}")
                servers.append(HostPattern(plain_host(origin.host), origin.port))
        return servers

    def _note_untouched(self, name: str) -> None:
        if len(self.untouched) < _MAX_NAMED:
            self.untouched[name] = None

    def _refuse(self, connection: str, cause: str) -> str:
        refusal = self._with_way_out(advised(f"{connection} was refused: ", cause))
        if len(self.refusals) < _MAX_NAMED:
            self.refusals.add(refusal)
        self._on_refusal(refusal)
        return refusal

    def _with_way_out(self, message: str) -> str:
        whole = advised(message, ". ", Advice.ALLOW_HOST, " would let it through.")
        return worded(whole, self._wording)


def _is_same(server: HostPattern, host: str, port: int) -> bool:
    """A server on this machine may answer at any of its addresses."""
    if server.matches(host, port):
        return True
    return server.port == port and _is_local(host) and _is_local(server.name)


def _is_local(host: str) -> bool:
    return is_this_machine(Origin("http", host, 80).url)


@lru_cache(maxsize=256)
def _held_server(vendor: str) -> HostPattern | None:
    """Return the server that a cassette names. A name with no port was on 80, or is barred."""
    if any(vendor == each.name for each in VENDORS):
        return None
    with suppress(UsageError):
        server = HostPattern.parse(vendor)
        return server._replace(port=server.port or 80)
    return None


@lru_cache(maxsize=256)
def _is_resolvable(host: str) -> bool:
    """Whether a host is one name, and neither an address nor this machine's usual one."""
    with suppress(ValueError):
        ip_address(host)
        return False
    return host != "localhost" and not host.startswith("*.")
