"""The socket, and uvicorn on it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import anyio
import uvicorn
from anyio.abc import TaskStatus
from starlette.types import Receive, Scope, Send

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError

_GRACE_SECONDS = 3
# For cancelled calls to end their children, and for clients to read the error.
_CLEANUP_SECONDS = 5
_BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    """Open the listening socket, or raise `UsageError`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UsageError(
            advised(f"Cannot listen on {host}, port {port}: {reason}. ", Advice.FREE_PORT)
        ) from None
    # Connections inherit it. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Application(Protocol):
    """An ASGI application that can end the calls which it is making."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    def cancel_calls(self) -> None: ...


class Server(uvicorn.Server):
    """uvicorn, set up to add nothing to a response and to stop gracefully."""

    def __init__(self, application: Application) -> None:
        config = uvicorn.Config(
            application,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=_BACKLOG,
            log_config=None,
            log_level="critical",
            # Longer than clients keep an idle connection, so that none is closed under a request.
            timeout_keep_alive=120,
            timeout_graceful_shutdown=_GRACE_SECONDS + _CLEANUP_SECONDS,
        )
        super().__init__(config)
        self._application = application

    async def serve_until_cancelled(
        self, listener: socket.socket, *, task_status: TaskStatus[None]
    ) -> None:
        """Like `serve`, without the fifth of a second that it takes to stop."""
        self.config.load()
        self.lifespan = self.config.lifespan_class(self.config)
        await self.startup([listener])
        try:
            task_status.started()
            await anyio.sleep_forever()
        finally:
            self._application.cancel_calls()
            for server in self.servers:
                server.close()
            for connection in list(self.server_state.connections):
                connection.transport.abort()

    async def stop(self) -> None:
        """Take no more requests. Those under way get a moment to finish, and to be recorded."""
        if not self.should_exit:
            self.should_exit = True
            await anyio.sleep(_GRACE_SECONDS)
        self._application.cancel_calls()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the caller. uvicorn would raise them again once it has stopped."""
        yield
