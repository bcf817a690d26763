"""The pass-through with its proxy: in a task of the caller's, or on a thread of its own."""

from collections.abc import Callable, Mapping

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import start_blocking_portal

from relaycli.core.plumbing.resources import HoldsResources
from relaycli.recorder.app import PassThrough
from relaycli.recorder.hosting.listener import Application, Server, listen
from relaycli.recorder.proxy import Proxy
from relaycli.recorder.tape import Tape
from relaycli.recorder.upstream import Providers
from relaycli.recorder.vendors import placeholder_keys, url_variables

NO_LOG = {"RELAY_HISTORY": "off"}
"""Turns off the child's log, so that no call is logged twice."""
_HOST = "127.0.0.1"


class Recorder(HoldsResources):
    """Listens on two free loopback ports. `variables` point a program at them.

    `around` may put more routes in front of the pass-through.
    """

    def __init__(
        self,
        application: PassThrough,
        environment: Mapping[str, str],
        around: Callable[[PassThrough], Application] = lambda inner: inner,
    ) -> None:
        self.application, self._server = application, Server(around(application))
        with self._opening():
            self._listener = self._resources.enter_context(listen(_HOST, 0))
            self._proxy = self._resources.enter_context(
                Proxy(application, self._listener, environment)
            )
        self.ports = self._listener.getsockname()[1], self._proxy.port
        tape = application.tape
        keys = placeholder_keys(environment, tape.hosts) if tape.is_replay and tape.path else {}
        base_urls = url_variables(f"http://{_HOST}:{self.ports[0]}/{application.secret}")
        self.variables = base_urls | self._proxy.variables | keys

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Take connections until cancelled."""
        async with anyio.create_task_group() as group:
            await group.start(self._server.serve_until_cancelled, self._listener)
            group.start_soon(self._proxy.serve)
            task_status.started()


class BackgroundServer(Recorder):
    """A recorder on its own thread, beside a command or a run of tests."""

    def __init__(
        self,
        tape: Tape,
        environment: Mapping[str, str],
        around: Callable[[PassThrough], Application] = lambda inner: inner,
    ) -> None:
        super().__init__(PassThrough(Providers(environment), tape), environment, around)
        with self._opening():
            self._portal = portal = self._resources.enter_context(start_blocking_portal())
            self._resources.callback(portal.call, self.application.providers.aclose)
            self._resources.callback(portal.start_task(self.serve)[0].cancel)
            self._resources.callback(lambda: self.finish(self.application.tape, 0))

    def finish(self, tape: Tape, grace_seconds: float) -> None:
        """Wait for a tape's calls in flight, and close it."""
        self._portal.call(tape.finish, grace_seconds)
