"""`relay --names KIND [PROFILES_FILE]`: what the completion scripts offer.

It runs on every Tab, so it reads the names off the YAML and validates nothing.
"""

import os
from contextlib import suppress
from pathlib import Path

from relaycli.cli.render import output
from relaycli.config.builtin import BUILT_IN_RECIPES, BUILT_IN_TOOL_NAMES
from relaycli.config.locations import profiles_files
from relaycli.config.yaml_reader import read_yaml
from relaycli.core.inputs import read_file
from relaycli.core.plumbing.limits import MAX_CONFIG_BYTES
from relaycli.core.plumbing.storage import data_folder
from relaycli.models.backends.registry import PROVIDERS

_KINDS = {
    "targets": (["profiles"], [f"{provider}:" for provider in PROVIDERS]),
    "recipes": (["recipes"], list(BUILT_IN_RECIPES)),
    "shells": ([], ["bash", "zsh", "fish"]),
    "tools": (["tools", "mcp_servers", "mcpServers"], list(BUILT_IN_TOOL_NAMES)),
}


def print_names(arguments: list[str]) -> int:
    """Print the names of one kind, one on each line."""
    kind, named = [*arguments, "", ""][:2]
    if kind == "sessions":
        names = [file.parent.name for file in data_folder("chats").glob("*/chat.json")]
    else:
        sections, built_in = _KINDS.get(kind, ([], []))
        own, found = profiles_files(Path(named).expanduser() if named else None, os.environ)
        names = [name for path in [*own, *found] for name in _keys(path, sections)] + built_in
    # The file is untrusted and a shell reads the output, so only plain names are printed.
    plain = (name for name in names if all(c.isalnum() or c in "_-.:/" for c in name))
    output.write("".join(f"{name}\n" for name in dict.fromkeys(plain)))
    return 0


def _keys(path: Path, sections: list[str]) -> list[str]:
    with suppress(ValueError):
        top = read_yaml(read_file(path, limit=MAX_CONFIG_BYTES))[0].content
        members = (top[name].content for name in sections if isinstance(top, dict) and name in top)
        return [key for member in members if isinstance(member, dict) for key in member]
    return []
