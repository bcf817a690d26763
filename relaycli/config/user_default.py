"""The `default` in the user's own profiles file, which is changed without touching the rest."""

import json
import re
from pathlib import Path

import yaml

from relaycli.config.document import YamlFile
from relaycli.config.locations import FILE_NAME
from relaycli.config.targets import target_fault
from relaycli.config.yaml_reader import YamlError, read_yaml
from relaycli.core.errors import UsageError
from relaycli.core.inputs import read_file
from relaycli.core.plumbing.limits import MAX_CONFIG_BYTES
from relaycli.core.plumbing.storage import config_folder, replacing

_NEEDS_NO_QUOTES = re.compile(r"(?!(?i:true|false|null)$)[A-Za-z][\w./:-]*\w", re.ASCII)


def own_file() -> Path:
    """Return the user's own profiles file, which may not exist."""
    return config_folder() / FILE_NAME


def saved_default() -> str | None:
    """Return the default of the user's own file, whether or not that file is in use."""
    if not own_file().is_file():
        return None
    node = YamlFile(own_file()).members().get("default")
    return str(node.content) if node and node.value() else None


def save_default(target: str, path: Path) -> None:
    """Set the default in a profiles file, which is made if need be. Raises `UsageError`."""
    text, profiles = "", {}
    if path.exists():
        profiles = YamlFile(path).members("profiles")
        text = read_file(path, limit=MAX_CONFIG_BYTES)
    fault = target_fault(target, profiles)
    if fault:
        raise UsageError(f"'{target}' cannot be the default in {path}: {fault}")
    changed = _with_default(text, target)
    if not _differs_only_in_default(text, changed, target):
        raise UsageError(f"relay cannot change {path} safely. Write `default: {target}` in it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(changed.encode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}") from None


def _with_default(text: str, target: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    value = target if _NEEDS_NO_QUOTES.fullmatch(target) else json.dumps(target, ensure_ascii=False)
    root = next(yaml.compose_all(text, yaml.SafeLoader), None)
    if not isinstance(root, yaml.MappingNode):
        return _with_line_after(text, len(text), f"default: {value}", newline)
    if root.flow_style:
        value = json.dumps(target, ensure_ascii=False)
    for key, old in root.value:
        if key.value == "default":
            start, end = old.start_mark.index, old.end_mark.index
            space = " " if start == end else ""
            return text[:start] + space + value + text[end:]
    if root.flow_style:
        at = root.start_mark.index + 1
        comma = ", " if root.value else ""
        return f'{text[:at]}"default": {value}{comma}{text[at:]}'
    # At the end, so that no comment is parted from the key that it is about.
    indent = " " * root.start_mark.column
    end = root.end_mark.index
    return _with_line_after(text, end, f"{indent}default: {value}", newline)


def _with_line_after(text: str, at: int, line: str, newline: str) -> str:
    head = text[:at]
    if head and not head.endswith("\n"):
        head += newline
    return head + line + newline + text[at:]


def _differs_only_in_default(before: str, after: str, target: str) -> bool:
    old = read_yaml(before)[0].value()
    try:
        new = read_yaml(after)[0].value()
    except YamlError:
        return False
    return isinstance(old, dict) and new == old | {"default": target}
