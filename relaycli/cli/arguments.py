"""Decoding and parsing command-line arguments, and reading stdin."""

import errno
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress

from relaycli.cli.render import output
from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.inputs import text_codec, undecodable, unreadable
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.system.streams import has_input
from relaycli.files.documents.reading import InputReader

_STDIN_WAIT_SECONDS = 2


def argument_text(text: str, name: str, encoding: str) -> str:
    """Decode an argument that is not UTF-8. Python hands its bytes over as lone surrogates."""
    try:
        text.encode()
    except UnicodeError:
        try:
            return os.fsencode(text).decode(text_codec(encoding))
        except UnicodeError:
            raise undecodable(name, encoding) from None
    return text


def refuse_file_name(text: str) -> None:
    """Raise if an argument is a file's name, since the model would get only the name."""
    # Unlike Path.is_file, this takes a text of any length, and one with NUL.
    if os.path.isfile(text):  # noqa: PTH113
        raise UsageError(
            f"'{text}' is the name of a file. To send its contents, pass -f {shlex.quote(text)}. "
            "To send only the name, pipe it in."
        )


def parse_variables(pairs: Sequence[str], flag: str = "--var") -> dict[str, str]:
    """Read NAME=VALUE pairs."""
    variables = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{flag} takes NAME=VALUE, and '{pair}' has no =")
        variables[name] = value
    return variables


def parse_options(pairs: Sequence[str] | None) -> JsonObject:
    """Read the pairs of `--option`. A value that is not JSON is text."""
    options: JsonObject = parse_variables(pairs or (), "--option")
    for name, text in options.items():
        with suppress(ValueError):
            options[name] = parse_json(text)
    return options


def read_stdin(reader: InputReader) -> str | FilePart:
    """Read piped input. Return an empty string if stdin is a terminal or is closed."""
    if sys.stdin is None or output.is_terminal(sys.stdin.fileno()):
        return ""
    if not has_input(sys.stdin.fileno(), _STDIN_WAIT_SECONDS):
        output.note("Waiting for input on stdin. If none is coming, pass --no-stdin.")
    try:
        return reader.read_stream(sys.stdin.buffer, "Stdin")
    except OSError as error:
        if error.errno == errno.EBADF:  # What nohup leaves in place of a terminal.
            return ""
        raise unreadable("stdin", error) from None
