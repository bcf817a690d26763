"""`relay serve`"""

import os
import re
import secrets
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import anyio
from typer import Option

from relaycli.bridges.server.app import Gateway
from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.front_end import CommandLine
from relaycli.cli.recorder_options import RecorderOptions
from relaycli.cli.render import output
from relaycli.cli.render.recording import report
from relaycli.cli.render.requests import print_exchange, print_request
from relaycli.cli.shared_options import CallOptions
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import json_line
from relaycli.core.plumbing.tasks import background_tasks
from relaycli.core.plumbing.urls import is_loopback_host, url_for_display
from relaycli.core.system.programs import named, quoted, setting_variables
from relaycli.core.system.signals import exit_when_terminated, receiving_stop_signals
from relaycli.project.keywords import RecipeKeywords
from relaycli.recorder.app import PassThrough
from relaycli.recorder.background import BackgroundServer
from relaycli.recorder.control import VERSIONS, Control, idle_tape
from relaycli.recorder.hosting.access import Access
from relaycli.recorder.hosting.listener import Application, Server, listen
from relaycli.recorder.proxy import Proxy
from relaycli.recorder.tape import Tape
from relaycli.recorder.upstream import Providers
from relaycli.recorder.vendors import placeholder_keys, url_variables

_TOKEN_VARIABLE = "RELAY_SERVE_TOKEN"


@dataclass(kw_only=True)
class Command(RecorderOptions, CallOptions):
    """A request's model names a profile. Any other name goes to the default, and -m pins one
    target for all. Clients send RELAY_SERVE_TOKEN as their API key, or the token that is printed.
    With --pass-through, requests go to their own provider unchanged, with the client's own key.
    """

    target: Annotated[dict[str, Any], FlagsOf(RecipeKeywords, only=("model",))]
    host: Annotated[str, Option("--host", metavar="H", help="The address to listen on.")] = (
        "127.0.0.1"
    )
    port: Annotated[
        int, Option("--port", min=0, max=65535, metavar="N", help="0 picks a free port.")
    ] = 7352
    pass_through: Annotated[
        bool, Option("--pass-through", help="Pass requests on as `relay exec` does.")
    ] = False
    control: Annotated[
        bool, Option("--control", help="With --pass-through, let a test runner pick cassettes.")
    ] = False

    @property
    def replay(self) -> Path | None:
        replay: Path | None = self.recording["replay"]
        return replay

    def run(self) -> int:
        if self.control:
            return self._for_test_runner()
        if not self.host:
            raise UsageError("--host is empty. For every address, spell out 0.0.0.0.")
        return self._pass_through() if self.pass_through else self._translate()

    def _translate(self) -> int:
        for name in RecorderOptions.__annotations__:
            if vars(self)[name]:
                raise UsageError(f"--{name.replace('_', '-').rstrip('s')} needs --pass-through")
        project = self.project(self.cassette_choice)
        project.require_trust()
        access = self._access()
        run = project.new_run("serve")
        gateway = Gateway(
            project,
            run.events,
            **self.target,
            **self.server,
            access=access,
            on_finish=partial(print_request, is_pinned=bool(self.target["model"])),
        )
        with run, listen(self.host, self.port) as listener:
            announce = partial(self._announce_profiles, listener, gateway.default, access)
            return run.exits_with(anyio.run(_serve, gateway, listener, project, announce))

    def _pass_through(self) -> int:
        choice = self.cassette_choice
        if any((self.target | self.server).values()) or choice.any_model or choice.rerun_tools:
            raise UsageError(
                "With --pass-through, the client chooses the model and the key, and "
                "OPENAI_BASE_URL and its kin the server. Leave out -m, --base-url, "
                "--api-key-env, --any-model and --rerun-tools."
            )
        project = self.project()
        run, settings = project.new_run("serve"), self.recorder_settings(project.config)
        tape = Tape(choice, CommandLine(), settings, run.events)
        providers = Providers(os.environ)
        if tape.path:
            tape.open()
        application = PassThrough(providers, tape, self.host, print_exchange, _secret())
        with run, listen(self.host, self.port) as listener:
            if not self.replay:
                providers.require_others_than(listener.getsockname()[1])
            with Proxy(application, listener, os.environ) as proxy:
                announce = partial(self._announce_providers, listener, application, proxy)
                code = anyio.run(
                    _serve, application, listener, _recording(application, proxy), announce
                )
            has_report = tape.path and (tape.outcomes or tape.misses or tape.unused)
            own_code = report(tape) if has_report else 0
            # Only these options make a server's exit code depend on what it was asked.
            return run.exits_with(code or (own_code if self.strict or self.offline else 0))

    def _for_test_runner(self) -> int:
        plain = Command(
            pass_through=True,
            control=True,
            profiles=self.profiles,
            target=self.target,
            server=self.server,
            recording=self.recording,
        )
        if self != plain or any((self.target | self.server | self.recording).values()):
            raise UsageError("--control goes with --pass-through, and takes only --profiles")
        token = secrets.token_hex(24)
        exit_when_terminated(0)
        with self.project().new_run("serve") as run:
            around = partial(Control, token=token, events=run.events, profiles_file=self.profiles)
            with BackgroundServer(idle_tape(), os.environ, around) as server:
                greeting = {
                    "versions": VERSIONS,
                    "url": f"http://127.0.0.1:{server.ports[0]}",
                    "token": token,
                    "ports": server.ports,
                    "variables": server.variables,
                }
                output.write(json_line(greeting))
                sys.stdin.buffer.readline()
        return 0

    def _access(self) -> Access:
        given = os.environ.get(_TOKEN_VARIABLE, "").strip()
        if not (given.isascii() and given.isprintable()):
            raise UsageError(f"{_TOKEN_VARIABLE} contains characters that no header can carry")
        guards_replay = bool(given) and not is_loopback_host(self.host)
        token = given or f"relay-{secrets.token_hex(24)}"
        return Access(self.host, token, needs_token=not self.replay or guards_replay)

    def _announce_profiles(self, listener: socket.socket, default: str, access: Access) -> None:
        origin = self._origin(listener)
        routing = "every model is" if self.target["model"] else "the default model is"
        output.note(f"Serving on {origin}; {routing} {default}", None)
        self._warn_if_exposed(
            "" if access.needs_token else f", and needs no token unless you set {_TOKEN_VARIABLE}"
        )
        key = quoted(access.token or "")
        if os.environ.get(_TOKEN_VARIABLE):
            key = named(_TOKEN_VARIABLE)
        for vendor, url in (("OPENAI", f"{origin}/v1"), ("ANTHROPIC", origin)):
            if not self.replay and os.environ.get(f"{vendor}_BASE_URL", "").rstrip("/") == url:
                output.warn(
                    f"{vendor}_BASE_URL names this server, so a back end that reads it would call "
                    "relay itself. Export it only where the client runs."
                )
            variables = {f"{vendor}_BASE_URL": quoted(url), f"{vendor}_API_KEY": key}
            output.line(setting_variables(variables))

    def _announce_providers(
        self, listener: socket.socket, application: PassThrough, proxy: Proxy
    ) -> None:
        origin, providers = self._origin(listener), application.providers
        servers = ", ".join(url_for_display(each.url) for each in providers.servers.values())
        source = f"replaying {self.replay}" if self.replay else f"passing through to {servers}"
        output.note(f"Serving on {origin}; {source}", None)
        self._warn_if_exposed("")
        keys = placeholder_keys(os.environ, application.tape.hosts) if self.replay else {}
        variables = url_variables(f"{origin}/{application.secret}") | keys | proxy.variables
        lines = []
        for name, value in variables.items():
            word = quoted(value)
            before, secret, after = value.partition(f"/{application.secret}/")
            if secret and _secret():  # The user's own token is not printed.
                word = named(_TOKEN_VARIABLE, f"{before}/", f"/{after}")
            lines.append(setting_variables({name: word}) + "\n")
        output.write("".join(lines))

    def _origin(self, listener: socket.socket) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        port = listener.getsockname()[1]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def _warn_if_exposed(self, needs: str) -> None:
        if not is_loopback_host(self.host):
            output.warn(f"{self.host} is open to other machines, over plain HTTP{needs}.")


def _secret() -> str:
    """Return the secret that the user chose for the pass-through's base URLs, if any."""
    given = os.environ.get(_TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[\w.-]*", given, re.ASCII):
        raise UsageError(
            f"{_TOKEN_VARIABLE} goes into a URL, so use only letters, digits and . _ -"
        )
    return given


@asynccontextmanager
async def _recording(application: PassThrough, proxy: Proxy) -> AsyncIterator[None]:
    async with aclosing(application.providers), background_tasks() as group:
        group.start_soon(proxy.serve)
        yield
        await application.tape.finish(0)


async def _serve(
    application: Application,
    listener: socket.socket,
    resources: AbstractAsyncContextManager[Any],
    announce: Callable[[], None],
) -> int:
    code, server = 0, Server(application)
    with receiving_stop_signals() as signals:

        async def watch() -> None:
            nonlocal code
            async for number in signals:
                code = 0 if number == signal.SIGTERM else 128 + number
                group.start_soon(server.stop)

        announce()
        async with resources, background_tasks() as group:
            group.start_soon(watch)
            await server.serve([listener])
    return code
