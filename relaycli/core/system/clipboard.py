"""The clipboard of the machine that relay runs on."""

import subprocess
import sys
from contextlib import suppress

_COPY_SECONDS = 5
_COPY_COMMANDS = (
    ["pbcopy"],
    ["wl-copy"],
    ["xclip", "-selection", "clipboard"],
    ["xsel", "--clipboard", "--input"],
    ["termux-clipboard-set"],
)


def copy_to_clipboard(text: str) -> bool:
    """Put a text on the clipboard. Return whether there is one that took it."""
    if sys.platform == "win32":
        import pywintypes
        import win32clipboard

        with suppress(pywintypes.error):
            win32clipboard.OpenClipboard()
            try:
                win32clipboard.EmptyClipboard()
                win32clipboard.SetClipboardText(text, win32clipboard.CF_UNICODETEXT)
            finally:
                win32clipboard.CloseClipboard()
            return True
        return False
    return any(_copy_with(command, text) for command in _COPY_COMMANDS)


def _copy_with(command: list[str], text: str) -> bool:
    silent = subprocess.DEVNULL
    with suppress(OSError, subprocess.SubprocessError):
        # Some stay on to serve the clipboard, and must outlive a Ctrl-C in the chat.
        subprocess.run(
            command,
            input=text.encode(),
            stdout=silent,
            stderr=silent,
            check=True,
            timeout=_COPY_SECONDS,
            start_new_session=True,
        )
        return True
    return False
