"""Chats on disk: a folder each, private to the user."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path

from relaycli.chat.summary import summary_turn
from relaycli.config.model import Config
from relaycli.config.targets import candidates_of
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import UsageError, suggest
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.core.plumbing.storage import data_folder, replacing
from relaycli.core.plumbing.urls import url_for_display
from relaycli.core.system.files import open_shared, try_to_lock
from relaycli.core.types import ModelMessage
from relaycli.project.keywords import RunOptions
from relaycli.store.masks.masker import Masks
from relaycli.store.masks.sealing import with_secrets_sealed, with_secrets_unsealed

_FORMAT_VERSION = 1
_NAME = re.compile(r"\w[\w. -]{0,63}")


def servers_digest(target: str, config: Config) -> str:
    """Return a digest of the providers and servers behind a target."""
    candidates = candidates_of(target, config.profiles).values()
    return invocation_digest([[each.provider, each.base_url] for each in candidates])[-16:]


@dataclass(slots=True, eq=False, repr=False)
class ChatState:
    """Everything needed to resume a chat."""

    target: str = ""
    base_url: str | None = None
    api_key_env: str | None = None
    profiles_file: str | None = None
    route: str = ""
    """A digest of the servers behind `target`, whose name may mean others in another folder."""
    system: str | None = None
    tools: list[str] = field(default_factory=list)
    messages: list[ModelMessage] = field(default_factory=list)
    temperature: float | None = None
    options: JsonObject = field(default_factory=dict)
    mcp_files: list[str] = field(default_factory=list)
    learned_window: int | None = None
    """The context window, as far as the server's refusals have shown it."""
    summary: str = ""
    summarised: int = 0
    """How many of the first messages `summary` stands for. They stay, but are not sent."""

    def to_send(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        """Return a history of this chat with the summary in place of its start."""
        if not self.summarised:
            return messages
        return [*summary_turn(self.summary), *messages[self.summarised :]]

    def run_options(self) -> RunOptions:
        """Return its settings as a run's. Its MCP files' servers are among its `tools` by name."""
        return {
            "model": self.target,
            "base_url": self.base_url,
            "api_key_env": self.api_key_env,
            "options": self.options,
            "system": self.system,
            "temperature": self.temperature,
            "tools": self.tools,
            "mcp": None,
        }

    @property
    def is_unanswered(self) -> bool:
        """Whether the last message is the user's, as after a turn that was cancelled or failed."""
        return bool(self.messages) and self.messages[-1].role == "user"

    @property
    def turn_starts(self) -> list[int]:
        return [at for at, message in enumerate(self.messages) if message.role == "user"]

    @property
    def files(self) -> list[FilePart]:
        return [part for message in self.messages for part in message.files]

    def to_json(self) -> JsonObject:
        return {
            "version": _FORMAT_VERSION,
            "target": self.target,
            "route": self.route,
            "baseUrl": self.base_url and url_for_display(self.base_url),
            "apiKeyEnv": self.api_key_env,
            "profilesFile": self.profiles_file,
            "system": self.system,
            "tools": self.tools,
            "temperature": self.temperature,
            "options": self.options,
            "mcpFiles": self.mcp_files,
            "learnedWindow": self.learned_window,
            "summary": self.summary,
            "summarised": self.summarised,
            "messages": [_message_to_json(message) for message in self.messages],
            "files": {part.sha256: part.facts for part in self.files},
        }

    @classmethod
    def from_json(cls, data: JsonObject, files: Path) -> "ChatState":
        if data["version"] != _FORMAT_VERSION:
            raise ValueError(f"it is of version {data['version']}; upgrade relay")
        return cls(
            target=data["target"],
            route=data["route"],
            base_url=data["baseUrl"],
            api_key_env=data["apiKeyEnv"],
            profiles_file=data["profilesFile"],
            system=data["system"],
            tools=data["tools"],
            temperature=data.get("temperature"),
            options=data.get("options", {}),
            mcp_files=data.get("mcpFiles", []),
            learned_window=data.get("learnedWindow"),
            summary=data.get("summary", ""),
            summarised=data.get("summarised", 0),
            messages=[
                message.with_file_facts(
                    data.get("files", {}), lambda name: (files / name).read_bytes
                )
                for message in map(ModelMessage.model_validate, data["messages"])
            ],
        )


def _message_to_json(message: ModelMessage) -> JsonObject:
    state = message.provider_state
    return message.to_json() | ({"providerState": state.to_json()} if state else {})


class SavedChat:
    """A chat's folder, which holds its state, the files that it sent and a log of its calls."""

    def __init__(self, name: str, among: str = "chats") -> None:
        if not _NAME.fullmatch(name):
            raise UsageError(
                f"'{name}' is no name for a chat; use letters, digits, dots and dashes"
            )
        self.name = name
        self.masks = Masks()
        """Its keys are sealed in the chat's files. All of it applies to calls that are exported."""
        self._folder = data_folder(among) / name
        self._file = self._folder / "chat.json"
        self._sent_files = self._folder / "files"
        self._typed_path = self._folder / "typed-v1.jsonl"
        self.log_path = self._folder / "calls-v2.jsonl"
        self._v1_log_path = self._folder / "calls.jsonl"  # Version 1 is a plain cassette.

    @classmethod
    def new(cls) -> "SavedChat":
        return cls(f"{datetime.now():%Y%m%d-%H%M}-{secrets.token_hex(2)}")

    @classmethod
    def latest_first(cls, among: str = "chats") -> list["SavedChat"]:
        chats = (cls(file.parent.name, among) for file in data_folder(among).glob("*/chat.json"))
        return sorted(chats, key=lambda chat: chat.updated, reverse=True)

    @classmethod
    def existing(cls, name: str) -> "SavedChat":
        chat = cls(name)
        if not chat.exists:
            names = [other.name for other in cls.latest_first()[:20]]
            raise UsageError(f"There is no saved chat '{name}'. {suggest(name, names)}")
        return chat

    @property
    def exists(self) -> bool:
        return self._file.exists()

    @property
    def updated(self) -> datetime:
        return datetime.fromtimestamp(self._file.stat().st_mtime)

    def load(self) -> ChatState:
        try:
            data = parse_json(self._file.read_bytes(), max_nesting=250)
            return ChatState.from_json(with_secrets_unsealed(data), self._sent_files)
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{self._file} cannot be read as a chat: {error}") from None

    def save(self, state: ChatState) -> None:
        for part in state.files:
            path = self._sent_files / part.sha256
            if not path.exists():
                self._sent_files.mkdir(exist_ok=True)
                with replacing(path, mode=0o600) as file:
                    file.write(part.read())
        with replacing(self._file, mode=0o600) as file:
            file.write(json_bytes(with_secrets_sealed(state.to_json(), self.masks.keys)) + b"\n")

    def typed(self) -> list[str]:
        """Return what the user typed in this chat, oldest first."""
        lines: list[str] = []
        with suppress(OSError, ValueError), self._typed_path.open("rb") as file:
            lines.extend(with_secrets_unsealed(parse_json(line)) for line in file)
        return lines

    def add_typed(self, text: str) -> None:
        with self._typed_path.open("ab") as file:
            file.write(json_bytes(with_secrets_sealed(text, self.masks.keys)) + b"\n")

    @contextmanager
    def cassettes(self) -> Iterator[list[Path]]:
        """Give the chat's calls as a plain, masked cassette, for the length of a block."""
        from relaycli.chat.call_log import unpacked
        from relaycli.store.masks.calls import remasked_call
        from relaycli.store.remasking import remask_file

        logs = [path for path in (self._v1_log_path, self.log_path) if path.exists()]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "calls.jsonl")
            with path.open("wb") as file:
                file.writelines(json_bytes(line) + b"\n" for log in logs for line in unpacked(log))
            remask_file(path, partial(remasked_call, self.masks))
            yield [path]

    def remove(self) -> None:
        with self.locked():
            self._file.unlink()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the chat against other processes. If nothing is saved by the end, delete it."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        descriptor = open_shared(self._folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if not try_to_lock(descriptor):
                raise UsageError(f"The chat '{self.name}' is open in another terminal")
            try:
                self.log_path.touch(mode=0o600)
                yield
            finally:
                if not self.exists:
                    shutil.rmtree(self._folder, ignore_errors=True)
        finally:
            os.close(descriptor)
            with suppress(OSError):  # It is empty now, if the open lock was all that kept it.
                self._folder.rmdir()
