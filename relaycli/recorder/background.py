"""The pass-through with its proxy: in a task of the caller's, or on a thread of its own."""

from collections.abc import Callable, Mapping, Sequence

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import start_blocking_portal

from relaycli.core.plumbing.resources import HoldsResources
from relaycli.core.system.foreground import CommandExit, run_in_foreground
from relaycli.recorder.app import PassThrough
from relaycli.recorder.guard.guard import Guard
from relaycli.recorder.guard.seccomp import keep_orphans
from relaycli.recorder.hooks import hook_variables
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
        around: "Around" = lambda recorder: recorder.application,
    ) -> None:
        self.application: PassThrough = application
        with self._opening():
            self._listener = self._resources.enter_context(listen(_HOST, 0))
            self._proxy = self._resources.enter_context(
                Proxy(application, self._listener, environment)
            )
        self.ports = self._listener.getsockname()[1], self._proxy.port
        self.direct = self._proxy.direct
        self.guard = Guard(self.direct, environment)
        self._server = Server(around(self))
        tape = application.tape
        keys = placeholder_keys(environment, tape.hosts) if tape.is_replay and tape.path else {}
        base_urls = url_variables(f"http://{_HOST}:{self.ports[0]}/{application.secret}")
        hooks = hook_variables(self._proxy.login, self.ports, environment)
        self.variables = base_urls | self._proxy.variables | hooks | keys

    def start_guard(self) -> None:
        """Guard the commands that `guard` starts from now on. Call it on the event loop."""
        self.variables |= self.guard.start()

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Take connections until cancelled."""
        async with self.guard.serving(), anyio.create_task_group() as group:
            await group.start(self._server.serve_until_cancelled, self._listener)
            group.start_soon(self._proxy.serve)
            task_status.started()


Around = Callable[[Recorder], Application]


class BackgroundServer(Recorder):
    """A recorder on its own thread, beside a command or a run of tests."""

    def __init__(
        self,
        tape: Tape,
        environment: Mapping[str, str],
        around: Around = lambda recorder: recorder.application,
    ) -> None:
        super().__init__(PassThrough(Providers(environment), tape), environment, around)
        with self._opening():
            self._portal = portal = self._resources.enter_context(start_blocking_portal())
            self._resources.callback(portal.call, self.application.providers.aclose)
            self._resources.callback(portal.start_task(self.serve)[0].cancel)
            self._resources.callback(lambda: self.finish(self.application.tape, 0))

    def run_guarded(self, argv: Sequence[str], environment: Mapping[str, str]) -> CommandExit:
        """Run a command in the foreground, under the guard. Raises `OSError` if it cannot start."""
        self._portal.call(self.start_guard)
        if not self.guard.obstacle:
            keep_orphans()
        return run_in_foreground(argv, {**environment, **self.variables, **NO_LOG}, self.guard.call)

    def finish(self, tape: Tape, grace_seconds: float) -> None:
        """Wait for a tape's calls in flight, and close it."""
        self._portal.call(tape.finish, grace_seconds)
