"""A chat's input loops: one for a person, and one for piped lines."""

from relaycli.cli.error_messages import explain
from relaycli.cli.render import output
from relaycli.cli.repl.slash import interpret
from relaycli.cli.repl.view import ChatView
from relaycli.cli.signals import interruptible
from relaycli.core.errors import RelayError, RequestCancelledError, UsageError
from relaycli.core.exit_codes import BAD_ANSWER
from relaycli.core.plumbing.limits import MAX_INPUT_BYTES, in_mib
from relaycli.core.system.threads import in_daemon_thread
from relaycli.core.types import ModelMessage


async def run_interactive(view: ChatView, first: str | None) -> int:
    """Chat until the user leaves, starting with `first`. An error ends only its turn."""
    from relaycli.cli.repl.prompt import LineEditor

    prompt = LineEditor(view.chat)
    while True:
        messages = None
        try:
            if first:
                messages, first = view.chat.add_message(first), None
            else:
                text = await prompt.read()
                messages = await interpret(view.chat, text) if text.strip() else None
            if messages:
                with interruptible() as cancel:
                    result = await view.take_turn(messages, cancel)
                if result.shortfall:
                    output.warn(result.shortfall.message)
        except EOFError:
            return 0
        except RequestCancelledError:
            output.warn("Cancelled.")
        except RelayError as error:
            output.error(explain(error))
        if messages:
            view.tell_of_unfinished_turn()
        output.note("")


async def run_scripted(view: ChatView, first: str | None) -> int:
    """Take a turn for `first`, and for each line of stdin. An error ends the chat."""
    code = await _scripted_turn(view, view.chat.add_message(first)) if first else 0
    # Not sys.stdin, whose lock a blocked thread would still hold when Python shuts down.
    stdin = open(0, "rb", closefd=False)  # noqa: ASYNC230, SIM115
    while line := await in_daemon_thread(lambda: stdin.readline(MAX_INPUT_BYTES + 1)):
        if len(line) > MAX_INPUT_BYTES:
            raise UsageError(f"A line of stdin is past the limit of {in_mib(MAX_INPUT_BYTES)}")
        try:
            text = line.decode("utf-8-sig").rstrip("\r\n")
            messages = await interpret(view.chat, text) if text.strip() else None
        except UnicodeError:
            raise UsageError("Stdin is not UTF-8 text. Convert it with iconv.") from None
        except EOFError:
            break
        if messages:
            code = await _scripted_turn(view, messages) or code
    return code


async def _scripted_turn(view: ChatView, messages: list[ModelMessage]) -> int:
    result = await view.take_turn(messages)
    if result.shortfall:
        output.error(result.shortfall.message)
        return BAD_ANSWER
    return 0
