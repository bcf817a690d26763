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

from relaycli.cli import figures, output
from relaycli.cli.loop import stop_signals
from relaycli.cli.options import CassetteOptions, Model
from relaycli.core.errors import UsageError
from relaycli.engine.pricing import Bill
from relaycli.engine.runner import Runner
from relaycli.plumbing.tasks import ungrouped
from relaycli.plumbing.urls import is_loopback_host
from relaycli.server.access import Access
from relaycli.server.app import Gateway, Visit
from relaycli.server.failures import api_error
from relaycli.server.listener import Server, listen

_TOKEN_VARIABLE = "RELAY_SERVE_TOKEN"
_LONGEST_NAME = 80
_LONGEST_LINE = 2000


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
        self.require_trust()
        default, token = self.choose_target(self.model), self._token()
        with self.open_cassette() as cassette:
            runner = self.runner([default], cassette)
            gateway = Gateway(
                runner,
                profiles=() if self.model else self.config.profiles,
                default=default,
                access=Access(self.host, token),
                log=self._log,
            )
            with listen(self.host, self.port) as listener:
                return anyio.run(self._serve, runner, Server(gateway), listener, default, token)

    def _token(self) -> str | None:
        given = os.environ.get(_TOKEN_VARIABLE, "").strip()
        if not (given.isascii() and given.isprintable()):
            raise UsageError(f"{_TOKEN_VARIABLE} holds characters that no header can carry")
        if not self.replay:
            return given or f"relay-{secrets.token_hex(24)}"
        return None if is_loopback_host(self.host) else given or None

    async def _serve(
        self,
        runner: Runner,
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
                async with runner, anyio.create_task_group() as group:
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

    def _log(self, visit: Visit) -> None:
        parts = [
            f"{visit.method} {output.one_line(visit.path, _LONGEST_NAME)} "
            f"{visit.status or 'cancelled: the client left'}",
            self._routing(visit),
        ]
        if reply := visit.reply:
            bill = Bill.of([reply])
            paid = "replayed" if reply.replayed else figures.cost(bill)
            parts += [figures.speaker(reply), figures.tokens(bill), paid]
        remarks = [*visit.notices, *(reply.warnings or () if reply else ())]
        if visit.error:
            remarks.append(str(api_error(visit.error)))
            if os.environ.get("RELAY_DEBUG") == "1":
                traceback.print_exception(visit.error)
        line = figures.joined(*parts, figures.duration(visit.milliseconds), *remarks)
        output.note(output.one_line(line, _LONGEST_LINE), "yellow" if remarks else "dim")

    def _routing(self, visit: Visit) -> str:
        if visit.model == visit.target:
            return "" if visit.reply and visit.reply.profile == visit.target else visit.target
        name = output.one_line(visit.model, _LONGEST_NAME)
        why = "is pinned to" if self.model else "is no profile, so it goes to the default,"
        return f"'{name}' {why} {visit.target}"
