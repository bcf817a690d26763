"""The latest single run, kept so that it can be followed up. It then becomes a chat."""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from relaycli.chat.saved import ChatState, SavedChat, servers_digest
from relaycli.core.errors import RelayError, UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import json_text
from relaycli.core.plumbing.storage import data_folder, data_path
from relaycli.core.types import ModelInvocationRequest, ModelMessage
from relaycli.engine.results import SendResult
from relaycli.runs.single import SingleRun
from relaycli.store.masks.masker import Masker, Masks

_FOLDER = "last-run"


def state_after(single: SingleRun, result: SendResult) -> ChatState:
    """Return the chat that a finished run is the start of."""
    job = single.task.job
    state = ChatState(temperature=job.options.temperature)
    if not (job.recipe.settings.steps or job.recipe.settings.command):  # Those have no one model.
        state.target = job.options.profile
        state.route = servers_digest(state.target, job.config)
    prompt = single.task.first_prompt(single.input)
    if prompt:
        state.system = prompt.system or job.options.system_prompt
        state.tools = [tool for tool in job.tools if isinstance(tool, str)]
        state.messages = result.messages
    else:
        asked = single.task.statement(single.input)
        answer = ModelMessage(role="assistant", content=result.text)
        state.messages = [
            ModelMessage.from_user(asked.text or job.recipe.name, asked.files),
            answer,
        ]
    return state


def keep_run(state: ChatState, masks: Masks) -> None:
    """Keep a run in place of earlier ones. A full or read-only disk does not fail the run."""
    # Each has a folder of its own, since runs may end at the same moment.
    name = f"{time.time_ns()}-{os.getpid()}"
    with suppress(OSError, RelayError):
        (data_folder(_FOLDER) / name).mkdir(mode=0o700)
        kept = SavedChat(name, _FOLDER)
        kept.masks = masks
        # Nobody asked for this file, so what the user masks in the log is sealed in it.
        masks.keys = [*masks.keys, *_masked_values(state, masks)]
        kept.save(state)
        for folder in _folders():
            if folder.name < name:
                shutil.rmtree(folder, ignore_errors=True)


def forget_run() -> None:
    """Delete the run that is kept."""
    for folder in _folders():
        shutil.rmtree(folder, ignore_errors=True)


def latest_conversation(*, with_runs: bool) -> tuple[SavedChat, ChatState | None]:
    """Return the latest chat or, if a run is later, a new chat and the state to start it with."""
    chats = SavedChat.latest_first()
    runs = SavedChat.latest_first(_FOLDER) if with_runs else []
    if runs and (not chats or runs[0].updated > chats[0].updated):
        return SavedChat.new(), _with_files_read(runs[0].load())
    if chats:
        return chats[0], None
    why = "" if with_runs else ", and a run is kept only while the history is 'text'"
    raise UsageError(f"There is no saved chat or run to continue{why}")


def _masked_values(state: ChatState, masks: Masks) -> set[str]:
    if not masks.rules:
        return set()
    said = ModelInvocationRequest(messages=state.messages).prompt_text
    calls = (json_text(call.input) for message in state.messages for call in message.tool_calls)
    masker = Masker(masks)
    masker.mask_text("\n".join([state.system or "", said, *calls]))
    return set(masker.values.values())


def _folders() -> list[Path]:
    return list(data_path(_FOLDER).glob("*"))


def _with_files_read(state: ChatState) -> ChatState:
    """The next run deletes this one's files, perhaps before the chat has saved them."""

    def in_memory(part: FilePart) -> list[FilePart]:
        data = part.read()
        return [part.replace(source=lambda: data)]

    return replace(state, messages=[message.with_files(in_memory) for message in state.messages])
