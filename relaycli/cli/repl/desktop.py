"""The user's editor and clipboard."""

import base64
import os
import subprocess
import tempfile
from pathlib import Path

from relaycli.cli.render import output
from relaycli.core.errors import UsageError
from relaycli.core.inputs import read_file
from relaycli.core.plumbing.jsontext import well_formed
from relaycli.core.system.clipboard import copy_to_clipboard
from relaycli.core.system.programs import USUAL_EDITOR, split_command, startable

_STDIN = 0


def edited(text: str) -> str:
    """Let the user change a text in their editor. Raises `UsageError` if that fails."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or USUAL_EDITOR
    with tempfile.TemporaryDirectory(prefix="relay-") as folder:
        path = Path(folder, "message.md")
        path.write_bytes(well_formed(text).encode() + b"\n")
        # A piped stdin holds the chat's next lines, and stdout is for answers.
        stdin = None if output.is_terminal(_STDIN) else subprocess.DEVNULL
        try:
            command = startable([*split_command(editor), str(path)])
            done = subprocess.run(command, stdin=stdin, stdout=output.STDERR)
        except (OSError, ValueError):
            raise UsageError(f"The editor `{editor}` cannot be started. Set EDITOR.") from None
        if done.returncode:
            raise UsageError(f"`{editor}` exited with {done.returncode}, so nothing was changed")
        return read_file(path).rstrip("\r\n")


def copy(text: str) -> str:
    """Put a text on the clipboard, and say how that went. Raises `UsageError` if nothing can."""
    text = well_formed(text)
    if copy_to_clipboard(text):
        return "Copied."
    if not output.is_terminal(output.STDERR):
        raise UsageError("There is no clipboard here. Install wl-copy, xclip or xsel.")
    # This reaches the user's own clipboard even over SSH, but no terminal says whether it did.
    output.write(b"\x1b]52;c;" + base64.b64encode(text.encode()) + b"\a", output.STDERR)
    return "Sent to the terminal's clipboard. If that is switched off, /save FILE.md has the text."
