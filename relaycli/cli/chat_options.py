"""Opening a conversation, for `relay chat` and for `relay run --continue`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from relaycli.chat.call_log import CallLog
from relaycli.chat.conversation import Conversation
from relaycli.chat.kept_run import latest_conversation
from relaycli.chat.resuming import resume_state
from relaycli.chat.saved import ChatState, SavedChat
from relaycli.cli.arguments import parse_options
from relaycli.cli.questions import tool_approver
from relaycli.cli.shared_options import CallOptions
from relaycli.config.history import chosen_history
from relaycli.core.plumbing.tasks import ignore
from relaycli.project.keywords import RunOptions
from relaycli.store.masks.masker import Masks


def chosen_chat(
    command: CallOptions, name: str | None, *, resume: bool
) -> tuple[SavedChat, ChatState | None]:
    """Return the named, the latest or a new chat. A state comes with it if it follows a run."""
    if name:
        return SavedChat.existing(name) if resume else SavedChat(name), None
    if not resume:
        return SavedChat.new(), None
    return latest_conversation(with_runs=chosen_history(command.loaded.config, ignore) == "text")


@contextmanager
def opened_chat(
    command: CallOptions,
    chosen: tuple[SavedChat, ChatState | None],
    flags: dict[str, Any],
    *,
    command_name: str,
    may_ask: bool,
    dry_run: bool = False,
) -> Iterator[Conversation]:
    """Lock a chat, apply the command's options to it, and start its run."""
    saved, state = chosen
    with saved.locked():
        if state is None:
            state = saved.load() if saved.exists else ChatState()
        if not command.profiles and state.profiles_file:
            command.profiles = Path(state.profiles_file)
        state.profiles_file = str(command.profiles.resolve()) if command.profiles else None
        cassette = command.cassette_choice
        is_replay = cassette.mode == "replay"
        if not cassette.path:  # The chat keeps one of its own, for /save.
            cassette = cassette.at(saved.log_path, "record")._replace(cassette_class=CallLog)
        project = command.project(cassette)
        options: RunOptions = {
            "model": flags["model"],
            "base_url": command.server["base_url"],
            "api_key_env": command.server["api_key_env"],
            "system": flags["system"],
            "tools": flags["tools"],
            "mcp": flags["mcp"],
            "temperature": flags["temperature"],
            "options": parse_options(flags["options"]),
            "max_cost": flags.get("max_cost"),
        }
        state = resume_state(project, state, options, is_replay=is_replay, dry_run=dry_run)
        saved.masks = Masks(project.config.masks, project.known_keys(state.api_key_env))
        approve = tool_approver(allow_all=flags["yes"], may_ask=may_ask)
        with project.new_run(command_name, options | {"api_key_env": state.api_key_env}) as run:
            yield Conversation(project, run, saved, state, flags["max_steps"], approve)
