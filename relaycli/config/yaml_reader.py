"""YAML as JSON values, with the line of each and a bound on what aliases may expand to.

Scalars follow YAML 1.2, so `no` and dates stay text. PyYAML's own loader is 1.1, and recursive.
"""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from relaycli.core.errors import UsageError
from relaycli.core.inputs import read_file
from relaycli.core.plumbing.limits import MAX_CONFIG_BYTES, MAX_NESTING, in_mib

Location = tuple[str | int, ...]

_TOO_DEEP = f"the nesting is past the limit of {MAX_NESTING} levels"
_NO_BREAK_SPACE = re.compile(r"(?m)^ *(?:- )?(?:[a-z_][\w-]*:|-|)[\xa0\u202f]")
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,99})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


class YamlError(ValueError):
    """A fault in a YAML file, with its line."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class Node:
    """A value, the line it stands on, and for a scalar the text as it was typed."""

    line: int
    content: "dict[str, Node] | list[Node] | str"
    plain: bool = False
    size: int = 1
    depth: int = 0

    def value(self) -> Any:
        if isinstance(self.content, dict):
            return {key: node.value() for key, node in self.content.items()}
        if isinstance(self.content, list):
            return [node.value() for node in self.content]
        return _resolve(self.content) if self.plain else self.content

    def nearest(self, location: Location) -> "Node":
        """Return the node at `location`, or the last one on the way there."""
        node = self
        for step in location:
            match node.content, step:
                case dict() as members, str() as key:
                    node = members.get(key, node)
                case list() as items, int() as index:
                    node = items[index]
        return node


def _resolve(text: str) -> object:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text


@dataclass(slots=True)
class _OpenNode:
    node: Node
    anchor: str | None
    key: Node | None = None
    merged: dict[str, Node] = field(default_factory=dict)


class _Builder:
    def __init__(self) -> None:
        self.documents: list[Node] = []
        self.repeats: list[YamlError] = []
        self._open: list[_OpenNode] = []
        self._anchors: dict[str, Node] = {}
        self._size = 0

    def take(self, event: yaml.Event) -> None:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.CollectionStartEvent):
            node = Node(line, {} if isinstance(event, yaml.MappingStartEvent) else [], depth=1)
            self._count(node, line)
            self._open.append(_OpenNode(node, event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = self._open.pop()
            if isinstance(closed.node.content, dict):
                closed.node.content = closed.merged | closed.node.content
            self._attach(closed.node, closed.anchor)
        elif isinstance(event, yaml.ScalarEvent):
            node = Node(line, event.value, event.implicit[0], len(event.value) + 1)
            self._count(node, line)
            self._attach(node, event.anchor)
        elif isinstance(event, yaml.AliasEvent):
            node_named = self._anchors.get(event.anchor or "")
            if node_named is None:
                raise YamlError(line, f"*{event.anchor} names no anchor that ends above it")
            self._count(node_named, line)
            self._attach(node_named, None)

    def _count(self, node: Node, line: int) -> None:
        self._size += node.size
        if self._size > MAX_CONFIG_BYTES:
            limit = in_mib(MAX_CONFIG_BYTES)
            raise YamlError(
                line, f"with its aliases expanded, the file is past the limit of {limit}"
            )
        if len(self._open) + node.depth > MAX_NESTING:
            raise YamlError(line, _TOO_DEEP)

    def _attach(self, node: Node, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = node
        if not self._open:
            self.documents.append(node)
            return
        parent = self._open[-1]
        parent.node.size += node.size
        parent.node.depth = max(parent.node.depth, node.depth + 1)
        if isinstance(parent.node.content, list):
            parent.node.content.append(node)
        elif parent.key is None:
            parent.key = node
        else:
            self._set_member(parent, parent.key, node)
            parent.key = None

    def _set_member(self, parent: _OpenNode, key: Node, node: Node) -> None:
        members, name = parent.node.content, key.content
        assert isinstance(members, dict)
        if not isinstance(name, str):
            raise YamlError(
                key.line, "a key must be text; put a value that starts with { in quotes"
            )
        if name == "<<" and key.plain:
            for source in node.content if isinstance(node.content, list) else [node]:
                if not isinstance(source.content, dict):
                    raise YamlError(key.line, "<< can only merge mappings")
                parent.merged = source.content | parent.merged
        elif name in members:
            message = f"'{name}' is repeated; keep this one or that of line {members[name].line}"
            self.repeats.append(YamlError(key.line, message))
        else:
            members[name] = Node(key.line, node.content, node.plain, node.size, node.depth)


def read_yaml(text: str) -> tuple[Node, list[YamlError]]:
    """Parse a document, and list its repeated keys. Any other fault raises `YamlError`."""
    builder, lines = _Builder(), text.splitlines()
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            builder.take(event)
            if isinstance(event, yaml.ScalarEvent) and not event.style and event.start_mark:
                at = event.start_mark
                if _NO_BREAK_SPACE.match(event.value) and not lines[at.line][: at.column].strip(
                    " -"
                ):
                    _refuse_no_break_space(event.value, at.line + 1)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may get there first.
            raise YamlError(line, _TOO_DEEP) from None
        _refuse_no_break_space("\n".join(lines[max(line - 2, 0) : line]), max(line - 1, 1))
        tabbed = any("\t" in near for near in lines[line - 1 : line])
        advice = "Indent with spaces, not tabs" if tabbed else "Check the indentation and quotes"
        raise YamlError(line, f"this is not YAML ({error.problem}). {advice}.") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise YamlError(line, "this is not YAML (it contains a control character)") from None
    documents = [document for document in builder.documents if document.content]
    if len(documents) > 1:
        raise YamlError(documents[1].line, "a second document starts here; remove the ---")
    return documents[0] if documents else Node(1, {}), builder.repeats


def _refuse_no_break_space(text: str, first_line: int) -> None:
    """Raise for a no-break space in YAML's syntax, as text copied from a web page may have."""
    if found := _NO_BREAK_SPACE.search(text):
        line = first_line + text.count("\n", 0, found.end())
        raise YamlError(line, "a no-break space stands where YAML needs a plain one; retype it")


def read_yaml_file(path: Path) -> tuple[Node, list[YamlError]]:
    """Like `read_yaml`, for a file. Raises `UsageError`."""
    try:
        return read_yaml(read_file(path, limit=MAX_CONFIG_BYTES))
    except YamlError as error:
        raise UsageError(f"{path}:{error.line}: {error}") from None
