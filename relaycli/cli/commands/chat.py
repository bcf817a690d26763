"""`relay chat`"""

from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

from relaycli.chat.conversation import Conversation
from relaycli.cli.arguments import argument_text, refuse_file_name
from relaycli.cli.chat_options import chosen_chat, opened_chat
from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.render import output
from relaycli.cli.repl.loops import run_interactive, run_scripted
from relaycli.cli.repl.slash import attach
from relaycli.cli.repl.view import ChatView
from relaycli.cli.shared_options import CallOptions, Raw
from relaycli.cli.signals import run_async
from relaycli.core.extras import require_extra
from relaycli.project.keywords import RecipeKeywords

_STDIN = 0
_RUN_FLAGS = (
    *("model", "files", "system", "temperature", "options"),
    *("tools", "mcp", "yes", "max_steps"),
)


@dataclass(kw_only=True)
class Command(CallOptions):
    """The chat is saved after each turn. /help lists its commands. If stdin is no terminal, each
    line of it is a turn.
    """

    text: Annotated[str, Argument(metavar="TEXT", help="The first message.")] = ""
    run_flags: Annotated[dict[str, Any], FlagsOf(RecipeKeywords, only=_RUN_FLAGS)]
    resume: Annotated[
        bool, Option("--continue", "-c", help="Go on with the latest chat or run.")
    ] = False
    session: Annotated[
        str | None, Option("--session", metavar="NAME", help="Start or go on with this chat.")
    ] = None
    raw: Raw = False

    def run(self) -> int:
        refuse_file_name(self.text)
        first = argument_text(self.text, "TEXT", "utf-8") if self.text.strip() else None
        chosen = chosen_chat(self, self.session, resume=self.resume)
        is_interactive = output.is_terminal(_STDIN)
        if is_interactive:
            require_extra("chat")
        with opened_chat(
            self,
            chosen,
            self.run_flags,
            command_name="chat",
            may_ask=is_interactive,
        ) as chat:
            if self.run_flags["files"]:
                attach(chat, self.run_flags["files"], is_quiet=bool(first))
            return chat.run.exits_with(run_async(lambda: self._run_chat(chat, first)))

    async def _run_chat(self, chat: Conversation, first: str | None) -> int:
        view = ChatView(chat, raw=self.raw)
        async with chat.project, aclosing(chat):
            await chat.use_tools(chat.state.tools)
            if not output.is_terminal(_STDIN):
                return await run_scripted(view, first)
            view.greet()
            code = await run_interactive(view, first)
        if chat.saved.exists:
            output.note(view.go_on)
        return code
