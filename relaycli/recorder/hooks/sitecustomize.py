"""Python's hook. It opens the connections of HTTP libraries as tunnels through relay's proxy.

Other sockets, such as a database's, stay as they are. Each Python of a command starts by running
this, so it works on 3.7, imports almost nothing, and patches a library only when it is imported.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` takes longer than all of this.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_HOST = "127.0.0.1"
_THIS_MACHINE = (_HOST, "localhost")
_MAX_ANSWER_BYTES = 4096


class Hook:
    """`setting` is the value of RELAY_HOOK."""

    def __init__(self, setting: str) -> None:
        self.is_paused = False
        self._login, *ports = setting.split(",")
        self._ports = [int(port) for port in ports]
        self._proxy = _HOST, self._ports[-1]
        self._authorities = os.environ.get("SSL_CERT_FILE")
        self._watches_sockets = False
        self._patches: dict[str, Callable[[Any], None]] = {
            "socket": self._patch_socket,
            "certifi": self._patch_certifi,
            "http.client": self._patch_http_client,
            "urllib3.util.connection": self._patch_urllib3,
            "aiohttp.connector": self._patch_aiohttp,
        }
        for package in ("httpcore._backends", "httpcore2._backends", "httpcore.backends"):
            self._patches[f"{package}.sync"] = self._patch_httpcore
            for library in ("anyio", "asyncio", "trio"):
                self._patches[f"{package}.{library}"] = self._patch_async_httpcore

    def install(self) -> None:
        """Patch the libraries that are loaded, and each of the others when it is."""
        for name, patch in self._patches.items():
            if name in sys.modules:
                _try_patch(patch, sys.modules[name])
        sys.meta_path.insert(0, _Finder(self._patches))

    def watch_sockets(self) -> None:
        """Ask relay before each connection of any socket, where no guard does."""
        self._watches_sockets = True
        if "socket" in sys.modules:
            self._patch_connect(sys.modules["socket"])

    def _takes(self, host: object, port: object) -> bool:
        if self.is_paused or not (isinstance(host, str) and isinstance(port, int)):
            return False
        is_relay = host in _THIS_MACHINE and port in self._ports
        return bool(host and port) and "%" not in host and not is_relay

    def _request(self, method: str, host: str, port: int) -> bytes:
        name = host.strip("[]")
        name = f"[{name}]" if ":" in name else name.encode("idna").decode()
        script = [each for each in getattr(sys, "argv", [])[:1] if not each.startswith("-")]
        program = " ".join(map(os.path.basename, [sys.executable or "python", *script]))
        process = f"{program} (pid {os.getpid()})".encode(errors="replace").hex()
        return (
            f"{method} {name}:{port} HTTP/1.1\r\nProxy-Authorization: {self._login}\r\n"
            f"Relay-Process: {process}\r\n\r\n"
        ).encode()

    def _tunnelled(self, create_connection: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function that is like `socket.create_connection`."""

        def connect(address: Any, *rest: Any, **options: Any) -> Any:
            if not self._takes(*address[:2]):
                return create_connection(address, *rest, **options)
            request = self._request("CONNECT", *address[:2])
            connection = create_connection(self._proxy, *rest, **options)
            try:
                connection.sendall(request)
                _check(connection.recv(_MAX_ANSWER_BYTES))
            except BaseException:
                connection.close()
                raise
            return connection

        return connect

    def _patch_http_client(self, module: Any) -> None:
        start = module.HTTPConnection.__init__

        def __init__(connection: Any, *arguments: Any, **options: Any) -> None:  # noqa: N807
            start(connection, *arguments, **options)
            connection._create_connection = self._tunnelled(connection._create_connection)

        module.HTTPConnection.__init__ = __init__

    def _patch_urllib3(self, module: Any) -> None:
        module.create_connection = self._tunnelled(module.create_connection)

    def _patch_httpcore(self, module: Any) -> None:
        connect = module.SyncBackend.connect_tcp

        def connect_tcp(
            backend: Any, host: str, port: int, timeout: Any = None, **more: Any
        ) -> Any:
            if not self._takes(host, port):
                return connect(backend, host, port, timeout, **more)
            stream = connect(backend, *self._proxy, timeout, **more)
            try:
                stream.write(self._request("CONNECT", host, port), timeout)
                _check(stream.read(_MAX_ANSWER_BYTES, timeout), module.ConnectError)
            except BaseException as error:
                stream.close()
                if isinstance(error, module.ReadTimeout):
                    raise module.ConnectTimeout(error) from None
                raise
            return stream

        module.SyncBackend.connect_tcp = connect_tcp

    def _patch_async_httpcore(self, module: Any) -> None:
        kinds = vars(module)
        kind = kinds.get("AnyIOBackend") or kinds.get("AsyncIOBackend") or module.TrioBackend
        connect = kind.connect_tcp

        async def connect_tcp(
            backend: Any, host: str, port: int, timeout: Any = None, **more: Any
        ) -> Any:
            if _is_relays_own_call() or not self._takes(host, port):
                return await connect(backend, host, port, timeout, **more)
            stream = await connect(backend, *self._proxy, timeout, **more)
            try:
                await stream.write(self._request("CONNECT", host, port), timeout)
                _check(await stream.read(_MAX_ANSWER_BYTES, timeout), module.ConnectError)
            except BaseException as error:
                await stream.aclose()
                if isinstance(error, module.ReadTimeout):
                    raise module.ConnectTimeout(error) from None
                raise
            return stream

        kind.connect_tcp = connect_tcp

    def _patch_aiohttp(self, module: Any) -> None:
        connect = module.TCPConnector._create_direct_connection

        async def open_tunnel(connector: Any, request: Any, *rest: Any, **options: Any) -> Any:
            host, port = request.url.raw_host, request.url.port
            # A resolver of the program's own may lead a name anywhere.
            has_usual_resolver = type(connector._resolver).__module__.startswith("aiohttp.")
            if not (has_usual_resolver and self._takes(host, port)):
                return await connect(connector, request, *rest, **options)
            context = connector._get_ssl_context(request)
            name = (getattr(request, "server_hostname", None) or host) if context else None
            try:
                tunnel = await self._open_async_tunnel(connector._loop, host, port)
                return await connector._loop.create_connection(
                    connector._factory, sock=tunnel, ssl=context, server_hostname=name
                )
            except module.cert_errors as error:
                key = request.connection_key
                raise module.ClientConnectorCertificateError(key, error) from error
            except OSError as error:
                raise module.ClientConnectorError(request.connection_key, error) from error

        module.TCPConnector._create_direct_connection = open_tunnel
        # If it was imported before relay started, it has not read SSL_CERT_FILE.
        if self._authorities and hasattr(module, "_SSL_CONTEXT_VERIFIED"):
            module._SSL_CONTEXT_VERIFIED.load_verify_locations(self._authorities)

    async def _open_async_tunnel(self, loop: Any, host: str, port: int) -> Any:
        import socket

        tunnel = socket.socket(proto=socket.IPPROTO_TCP)
        try:
            tunnel.setblocking(False)
            await loop.sock_connect(tunnel, self._proxy)
            await loop.sock_sendall(tunnel, self._request("CONNECT", host, port))
            _check(await loop.sock_recv(tunnel, _MAX_ANSWER_BYTES))
        except BaseException:
            tunnel.close()
            raise
        return tunnel

    def _patch_certifi(self, module: Any) -> None:
        """Clients that ignore the environment trust certifi's list alone."""
        own_path = module.where

        def where() -> Any:
            is_there = self._authorities and os.path.exists(self._authorities)  # noqa: PTH110
            return self._authorities if is_there else own_path()

        module.where = where

    def _patch_socket(self, module: Any) -> None:
        """Tell relay the names behind the addresses that its guard will see."""
        look_up = module.getaddrinfo

        def getaddrinfo(host: Any, port: Any, *rest: Any, **options: Any) -> Any:
            name = host.decode("latin-1") if isinstance(host, bytes) else host
            if str(port).isdecimal() and self._takes(name, int(port)) and _is_remote_name(name):
                self._ask("LOOKUP", name, int(port))
            return look_up(host, port, *rest, **options)

        module.getaddrinfo = getaddrinfo
        if self._watches_sockets:
            self._patch_connect(module)

    def _patch_connect(self, module: Any) -> None:
        def watched(connect: Callable[..., Any]) -> Callable[..., Any]:
            def checked(connection: Any, address: Any) -> Any:
                is_tcp = isinstance(address, tuple) and connection.type == module.SOCK_STREAM
                if is_tcp and self._takes(*address[:2]):
                    self._ask("CHECK", *address[:2])
                return connect(connection, address)

            return checked

        module.socket.connect = watched(module.socket.connect)
        module.socket.connect_ex = watched(module.socket.connect_ex)

    def _ask(self, method: str, host: str, port: int) -> None:
        """Raise if relay refuses. Once it has ended, it has no more to say."""
        import _socket  # A program may have patched `socket`, and cannot patch this.

        connection = _socket.socket()
        try:
            connection.settimeout(None)
            connection.connect(self._proxy)
            connection.sendall(self._request(method, host, port))
            answer = connection.recv(_MAX_ANSWER_BYTES)
        except OSError:
            return
        finally:
            connection.close()
        if answer:
            _check(answer)


class _Finder:
    """Finds a module as the other finders would, and has it patched once it has run."""

    def __init__(self, patches: dict[str, Callable[[Any], None]]) -> None:
        self._patches = patches
        self._sought: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._patches or name in self._sought:
            return None
        self._sought.add(name)  # Another finder may ask all the others too.
        try:
            finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self._sought.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._patches[name])  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's own loader until the module has run."""

    def __init__(self, loader: Any, patch: Callable[[Any], None]) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _try_patch(self._patch, module)


def _try_patch(patch: Callable[[Any], None], module: Any) -> None:
    """A version that is built otherwise stays as it is, and is left to the guard."""
    try:
        patch(module)
    except (AttributeError, OSError):
        return


def _check(answer: bytes, error: type[Exception] | None = None) -> None:
    """Raise unless the proxy has agreed."""
    if answer.startswith(b"HTTP/1.1 200"):
        return
    import errno

    cause = answer.partition(b"\r\n\r\n")[2].decode(errors="replace").strip() or "relay has ended"
    raise error(cause) if error else ConnectionRefusedError(errno.ECONNREFUSED, cause)


def _is_relays_own_call() -> bool:
    """The pytest fixture records its own calls, so they must not be recorded here as well."""
    client = sys.modules.get("relaycli.core.plumbing.http_client")
    is_sending = getattr(client, "is_sending", None)
    return is_sending is not None and bool(is_sending.get())


def _is_remote_name(host: str) -> bool:
    import _socket

    is_address = ":" in host or host.replace(".", "").isdecimal()
    own_names = ("localhost", _socket.gethostname().lower())
    return not is_address and host.lower().rstrip(".") not in own_names


def _run_the_users_own() -> None:
    """Import the `sitecustomize` that this one has hidden, in its place."""
    folder = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [each for each in sys.path if each != folder]
    ours = sys.modules.pop(__name__)
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    if os.environ.get("RELAY_HOOK"):
        hook = Hook(os.environ["RELAY_HOOK"])
        hook.install()
        if os.environ.get("RELAY_GUARD") == "off":
            hook.watch_sockets()
    _run_the_users_own()
