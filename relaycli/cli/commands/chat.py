"""`relay chat`"""

import shlex
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from relaycli.chat.call_log import CallLog
from relaycli.chat.conversation import Conversation, resume_state
from relaycli.chat.saved import ChatState, SavedChat
from relaycli.cli.arguments import parse_options
from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.questions import tool_approver
from relaycli.cli.render import output
from relaycli.cli.repl.loops import run_interactive, run_scripted
from relaycli.cli.repl.view import ChatView
from relaycli.cli.shared_options import CassetteOptions, Model
from relaycli.cli.signals import run_async
from relaycli.core.extras import require_extra
from relaycli.project.keywords import RunOptions
from relaycli.project.project import Project
from relaycli.store.masks.masker import Masks

_STDIN = 0
_RUN_FLAGS = ("system", "tools", "yes", "max_steps", "temperature", "options")


@dataclass(kw_only=True)
class Command(CassetteOptions):
    """The chat is saved after each turn. /help lists its commands. If stdin is no terminal, each
    line of it is a turn.
    """

    model: Model = None
    run_flags: Annotated[dict[str, Any], FlagsOf(RunOptions, only=_RUN_FLAGS)]
    session: Annotated[
        str | None, Option("--session", metavar="NAME", help="Start or go on with this chat.")
    ] = None
    resume: Annotated[bool, Option("--continue", "-c", help="Go on with the latest chat.")] = False

    def run(self) -> int:
        saved = SavedChat.choose(self.session, resume=self.resume)
        if output.is_terminal(_STDIN):
            require_extra("chat")
        with saved.locked():
            state = saved.load() if saved.exists else ChatState()
            if not self.profiles and state.profiles_file:
                self.profiles = Path(state.profiles_file)
            state.profiles_file = str(self.profiles.resolve()) if self.profiles else None
            cassette = self.cassette_choice
            if not cassette.path:  # The chat keeps one of its own, for /save.
                cassette = cassette.at(saved.log_path, "record")._replace(cassette_class=CallLog)
            project = self.project(cassette)
            state = resume_state(
                project,
                state,
                model=self.model,
                base_url=self.base_url,
                api_key_env=self.api_key_env,
                system=self.run_flags["system"],
                tools=self.run_flags["tools"],
                temperature=self.run_flags["temperature"],
                options=parse_options(self.run_flags["options"]),
            )
            saved.masks = Masks(project.config.masks, project.known_keys(state.api_key_env))
            approve = tool_approver(
                allow_all=self.run_flags["yes"], may_ask=output.is_terminal(_STDIN)
            )
            with project.new_run("chat") as run:
                chat = Conversation(
                    project, run, saved, state, self.run_flags["max_steps"], approve
                )
                return run.exits_with(run_async(lambda: self._run_chat(project, chat)))

    async def _run_chat(self, project: Project, chat: Conversation) -> int:
        is_interactive = output.is_terminal(_STDIN)
        view = ChatView(chat)
        async with project, aclosing(chat):
            await chat.use_tools(chat.state.tools)
            if not is_interactive:
                return await run_scripted(view)
            view.greet()
            code = await run_interactive(view)
        if chat.saved.exists:
            output.note(f"Go on with: relay chat --session {shlex.quote(chat.saved.name)}")
        return code
