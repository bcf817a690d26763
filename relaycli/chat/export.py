"""Writing a chat to a file of the user's, as Markdown or as a cassette. No other text is lost."""

from pathlib import Path

from relaycli.chat.conversation import Conversation
from relaycli.chat.transcript import as_markdown
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import well_formed
from relaycli.core.plumbing.storage import replacing
from relaycli.core.types import ModelMessage
from relaycli.store.cassette_file import read_cassette
from relaycli.store.masks.masker import Masker, Masks
from relaycli.store.records import Record
from relaycli.store.upkeep import rewrite

MARKDOWN_SUFFIXES = (".md", ".markdown", ".txt")


def save_markdown(chat: Conversation, path: Path) -> None:
    """Write the whole chat, with keys masked. Only a file that it begins with is replaced."""
    state = chat.state
    system = [ModelMessage(role="system", content=state.system)] if state.system else []
    text = well_formed(f"# Chat {chat.saved.name}\n\n{as_markdown([*system, *state.messages])}")
    data = Masker(Masks((), chat.saved.masks.keys)).mask_text(text).encode().removesuffix(b"\n")
    try:
        if path.exists() and not (path.is_file() and data.startswith(path.read_bytes())):
            raise UsageError(f"{path} has other text, and was left as it is. Name a new file.")
        with replacing(path) as file:
            file.write(data)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}") from None


def save_calls(chat: Conversation, path: Path) -> None:
    """Add the chat's calls to the cassette at `path`."""
    try:
        if path.exists() and not _is_cassette(path):
            raise UsageError(f"{path} is no cassette, and was left as it is. Name a new file.")
        if chat.named_cassette:
            rewrite(path, [path, chat.named_cassette])
        else:
            with chat.saved.cassettes() as own:
                rewrite(path, [path, *own])
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}") from None


def _is_cassette(path: Path) -> bool:
    if not path.is_file():
        return False
    return not path.stat().st_size or any(isinstance(line, Record) for line in read_cassette(path))
