"""`relay serve`"""

import os
import secrets
import shlex
import signal
import socket
import traceback
from dataclasses import dataclass
from typing import Annotated

import anyio
from typer import Option

from relaycli.cli.options import CassetteOptions, Model
from relaycli.cli.render import figures, output
from relaycli.cli.signals import stop_signals
from relaycli.core.errors import UsageError
from relaycli.engine.pricing import Bill
from relaycli.plumbing.tasks import ungrouped
from relaycli.plumbing.text import one_line
from relaycli.plumbing.urls import is_loopback_host
from relaycli.project.project import Project
from relaycli.server.access import Access
from relaycli.server.app import Gateway, RequestLog
from relaycli.server.failures import api_error
from relaycli.server.listener import Server, listen

_TOKEN_VARIABLE = "RELAY_SERVE_TOKEN"
_MAX_NAME_LENGTH = 80
_MAX_LINE_LENGTH = 2000


@dataclass(kw_only=True)
class Command(CassetteOptions):
    """A request's model names a profile. Any other name goes to the default, and -m pins one
    target for all. Clients send RELAY_SERVE_TOKEN as their API key, or the token that is printed.
    """

    model: Model = None
    host: Annotated[str, Option("--host", metavar="H", help="The address to listen on.")] = (
        "127.0.0.1"
    )
    port: Annotated[
        int, Option("--port", min=0, max=65535, metavar="N", help="0 picks a free port.")
    ] = 7352

    def run(self) -> int:
        if not self.host:
            raise UsageError("--host is empty. For every address, spell out 0.0.0.0.")
        project = self.project(self.cassette_choice)
        project.require_trust()
        token = self._token()
        gateway = Gateway(
            project,
            model=self.model,
            base_url=self.base_url,
            api_key_env=self.api_key_env,
            access=Access(self.host, token),
            on_finish=self._log,
        )
        with listen(self.host, self.port) as listener:
            server = Server(gateway)
            return anyio.run(self._serve, project, server, listener, gateway.default, token)

    def _token(self) -> str | None:
        given = os.environ.get(_TOKEN_VARIABLE, "").strip()
        if not (given.isascii() and given.isprintable()):
            raise UsageError(f"{_TOKEN_VARIABLE} holds characters that no header can carry")
        if not self.replay:
            return given or f"relay-{secrets.token_hex(24)}"
        return None if is_loopback_host(self.host) else given or None

    async def _serve(
        self,
        project: Project,
        server: Server,
        listener: socket.socket,
        default: str,
        token: str | None,
    ) -> int:
        code = 0
        with anyio.open_signal_receiver(*stop_signals()) as signals:

            async def watch() -> None:
                nonlocal code
                async for number in signals:
                    code = 0 if number == signal.SIGTERM else 128 + number
                    group.start_soon(server.stop)

            self._announce(listener.getsockname()[1], default, token)
            with ungrouped():
                async with project, anyio.create_task_group() as group:
                    group.start_soon(watch)
                    await server.serve([listener])
                    group.cancel_scope.cancel()
        return code

    def _announce(self, port: int, default: str, token: str | None) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        origin = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        routing = "every model is" if self.model else "the default model is"
        output.note(f"Serving on {origin}; {routing} {default}", None)
        if not is_loopback_host(self.host):
            needs = "" if token else f", and needs no token unless you set {_TOKEN_VARIABLE}"
            output.warn(f"{self.host} is open to other machines, over plain HTTP{needs}.")
        key = f'"${_TOKEN_VARIABLE}"' if token and os.environ.get(_TOKEN_VARIABLE) else token
        for vendor, url in (("OPENAI", f"{origin}/v1"), ("ANTHROPIC", origin)):
            if not self.replay and os.environ.get(f"{vendor}_BASE_URL", "").rstrip("/") == url:
                output.warn(
                    f"{vendor}_BASE_URL names this server, so a back end that reads it would call "
                    "relay itself. Export it only where the client runs."
                )
            output.line(
                f"export {vendor}_BASE_URL={shlex.quote(url)} {vendor}_API_KEY={key or 'unused'}"
            )

    def _log(self, log: RequestLog) -> None:
        parts = [
            f"{log.method} {one_line(log.path, _MAX_NAME_LENGTH)} "
            f"{log.status or 'cancelled: the client left'}",
            self._routing(log),
        ]
        if reply := log.reply:
            bill = Bill.of([reply])
            paid = "replayed" if reply.replayed else figures.cost(bill)
            parts += [figures.speaker(reply), figures.tokens(bill), paid]
        warnings = [*log.notices, *(reply.warnings or () if reply else ())]
        if log.error:
            warnings.append(str(api_error(log.error)))
            if os.environ.get("RELAY_DEBUG") == "1":
                traceback.print_exception(log.error)
        line = figures.joined(*parts, figures.duration(log.milliseconds), *warnings)
        output.note(one_line(line, _MAX_LINE_LENGTH), "yellow" if warnings else "dim")

    def _routing(self, log: RequestLog) -> str:
        if log.model == log.target:
            return "" if log.reply and log.reply.profile == log.target else log.target
        name = one_line(log.model, _MAX_NAME_LENGTH)
        why = "is pinned to" if self.model else "is no profile, so it goes to the default,"
        return f"'{name}' {why} {log.target}"
