"""The two ways to hold a chat: with a person, and with a script."""

from relaycli.cli import output
from relaycli.cli.app import BAD_ANSWER, explain
from relaycli.cli.chat.conversation import Conversation
from relaycli.cli.chat.slash import interpret
from relaycli.cli.loop import interruptible
from relaycli.core.errors import RelayError, RequestCancelledError, UsageError
from relaycli.plumbing.limits import MAX_INPUT_BYTES, in_mib
from relaycli.plumbing.threads import in_daemon_thread


async def converse(chat: Conversation) -> int:
    """A failure costs a person one turn, never the chat."""
    from relaycli.cli.chat.prompt import Prompt

    prompt = Prompt(chat)
    while True:
        try:
            if (text := await prompt.read()).strip() and (messages := await interpret(chat, text)):
                with interruptible() as cancel:
                    result = await chat.take_turn(messages, cancel)
                if result.shortfall:
                    output.warn(result.shortfall.message)
        except EOFError:
            return 0
        except RequestCancelledError:
            output.warn("Cancelled. /retry asks again.")
        except RelayError as error:
            output.error(explain(error))
        output.note("")


async def follow_script(chat: Conversation) -> int:
    """One turn a line. A failure ends it, since the later lines count on the earlier answers."""
    code = 0
    # Not sys.stdin, whose lock a blocked thread would still hold when Python shuts down.
    stdin = open(0, "rb", closefd=False)  # noqa: ASYNC230, SIM115
    while line := await in_daemon_thread(lambda: stdin.readline(MAX_INPUT_BYTES + 1)):
        if len(line) > MAX_INPUT_BYTES:
            raise UsageError(f"A line of stdin is past the limit of {in_mib(MAX_INPUT_BYTES)}")
        try:
            text = line.decode("utf-8-sig").rstrip("\r\n")
            messages = await interpret(chat, text) if text.strip() else None
        except UnicodeError:
            raise UsageError("Stdin is not UTF-8 text. Convert it with iconv.") from None
        except EOFError:
            break
        if messages and (shortfall := (await chat.take_turn(messages, None)).shortfall):
            output.error(shortfall.message)
            code = BAD_ANSWER
    return code
