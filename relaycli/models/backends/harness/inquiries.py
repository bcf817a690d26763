"""Asking a CLI about itself: its models and its login. No model is called."""

import re
from contextlib import suppress

import anyio

from relaycli.core.plumbing.jsontext import parse_json
from relaycli.core.plumbing.process import OutputLimitError, run_process
from relaycli.models.backends.harness.events import CliEvent
from relaycli.models.backends.harness.program import ProcessInvocation, Program
from relaycli.models.backends.provider import ListedModel
from relaycli.models.backends.settings import ProviderSettings

_CLAUDE_ALIASES = ("sonnet", "opus", "haiku")
_OPENCODE_ENTRY = re.compile(r"^(\S+/\S+)\n(\{.*?^\})", re.MULTILINE | re.DOTALL)
_LOGIN_SECONDS = 10
# With --json, a claude too old to know `auth` fails, and does not take the words for a prompt.
_LOGIN_CHECKS = {"claude": ("auth", "status", "--json"), "codex": ("login", "status")}
_NO_LOGIN = re.compile(r'"loggedIn":\s*false|Not logged in')


async def is_logged_out(program: str) -> bool:
    """Whether a CLI says that it has no login."""
    if program in _LOGIN_CHECKS:
        with anyio.move_on_after(_LOGIN_SECONDS), suppress(OSError, OutputLimitError):
            done = await run_process([program, *_LOGIN_CHECKS[program]])
            return _NO_LOGIN.search(done.stdout + done.stderr) is not None
    return False


async def models_of_program(settings: ProviderSettings, name: str) -> list[ListedModel]:
    """List a CLI's models. Raises `ModelInvocationError`, or `ValueError` for odd output."""
    if name == "claude":
        return [ListedModel(alias) for alias in _CLAUDE_ALIASES]
    program = Program(
        settings.executable or name, settings.cwd, settings.environment, settings.max_output_bytes
    )
    if name == "codex":
        listing = await program.run(ProcessInvocation(["debug", "models"]))
        return [
            ListedModel(entry["slug"].text, entry["context_window"].count)
            for entry in CliEvent(parse_json(listing.stdout))["models"]
            if entry["slug"].text and entry["visibility"].text != "hide"
        ]
    # A project's own settings could run its code.
    variables = {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"}
    asking = ProcessInvocation(["--pure", "models", "--verbose"], environment=variables)
    entries = _OPENCODE_ENTRY.findall((await program.run(asking)).stdout)
    return [_of_opencode(model, CliEvent(parse_json(facts))) for model, facts in entries]


def _of_opencode(name: str, entry: CliEvent) -> ListedModel:
    model = ListedModel(name, entry["limit"]["context"].count or None)
    prices = entry["cost"]["input"].amount or 0, entry["cost"]["output"].amount or 0
    # It gives a price that it does not know as 0.
    return model._replace(prices=prices) if any(prices) else model
