"""Questions to the user. They read from stderr's terminal, since stdin may be a pipe."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from relaycli.cli.render import output
from relaycli.config.trust import Approval
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.redaction import Redactor, secrets_among
from relaycli.core.system.streams import keyboard_of, read_line, wait_for_line
from relaycli.core.types import ModelToolCall
from relaycli.engine.tools.base import ToolError


@contextmanager
def _prompting(question: str) -> Iterator[int]:
    with keyboard_of(output.STDERR) as keyboard:
        output.write_stderr(f"{question} ", "bold")
        yield keyboard


def ask_line(question: str) -> str:
    """Ask a question on the terminal, and return the line that is typed."""
    with _prompting(question) as keyboard:
        return read_line(keyboard).strip()


def show_approval(approval: Approval) -> None:
    """List what a profiles file asks for, with secrets masked."""
    for place, fields in approval.fields.items():
        output.note(f"  {place}: {json.dumps(_masked(fields), ensure_ascii=False)}", None)


def _masked(fields: JsonObject) -> JsonObject:
    holders = (fields.get("environment"), fields.get("provider_options"))
    secrets = (value for holder in holders for value in secrets_among(holder or {}))
    return dict(Redactor(value for value in secrets if isinstance(value, str)).json(fields))


def obtain_approval(approval: Approval) -> None:
    """Ask the user to approve a profiles file. Raise `UsageError` if they do not, or cannot."""
    if not output.is_terminal(output.STDERR):
        raise approval.denial()
    output.note(f"{approval.path} asks for:", None)
    show_approval(approval)
    if ask_line("Trust this file? [y/N]").lower() not in ("y", "yes"):
        raise UsageError("Not approved, so nothing was run. `relay trust` approves it.")
    approval.grant()


def tool_approver(*, allow_all: bool, may_ask: bool) -> "ToolApprover | None":
    """Return what approves the command's tool calls, or `None` if nobody can be asked."""
    if allow_all or (may_ask and output.is_terminal(output.STDERR)):
        return ToolApprover(allow_all=allow_all)
    return None


class ToolApprover:
    """Asks before each call of a tool, until the answer is "always".

    Any other words than a plain answer refuse the call, and go to the model as the reason.
    """

    def __init__(self, *, allow_all: bool) -> None:
        self._allow_all = allow_all
        self._always: set[str] = set()

    async def __call__(self, call: ModelToolCall) -> bool:
        if self._allow_all or call.name in self._always:
            return True
        if len(json.dumps(call.input, ensure_ascii=False)) > 100:  # The call's own line was cut.
            output.note(json.dumps(call.input, ensure_ascii=False, indent=2), None)
        with _prompting(f"Run {call.name}? [y]es, [n]o, [a]lways, or say why not:") as keyboard:
            answer = (await wait_for_line(keyboard)).strip()
        if answer.lower() in ("a", "always"):
            self._always.add(call.name)
            return True
        if answer.lower() in ("y", "yes"):
            return True
        if answer.lower() in ("", "n", "no"):
            return False
        raise ToolError(re.sub(r"(?i)^n[\s,:]+", "", answer))
