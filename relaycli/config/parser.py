"""Parsing profiles files and recipe files. All mistakes are reported at once."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from relaycli.config.builtin import BUILT_IN_TOOL_NAMES
from relaycli.config.document import YamlFile
from relaycli.config.fields import Settings
from relaycli.config.history import parse_history
from relaycli.config.model import Config
from relaycli.config.recipes import FILE_OR_PHRASE, RecipeSettings
from relaycli.config.schema import (
    CompositeProfile,
    McpServerSettings,
    ModelProfile,
    Profile,
    ToolSettings,
    profile_kind,
)
from relaycli.config.targets import target_fault
from relaycli.config.yaml_reader import Location, Node
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import as_text
from relaycli.models.backends.registry import PROVIDERS

_S = TypeVar("_S", bound=Settings)

FORMAT_VERSION = 1
_TOOL_SECTIONS = ("tools", "mcp_servers", "mcpServers")
_SECTIONS = ("profiles", "recipes", *_TOOL_SECTIONS)
_LISTS = ("mask", "record_hosts", "recordHosts", "allow_hosts", "allowHosts", "ignore")
_TOP_KEYS = ("version", "default", "history", *_LISTS, *_SECTIONS)
# What every provider takes as a tool's name.
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def parse_profiles_files(paths: Sequence[Path]) -> list[Config]:
    """Parse files that are used together, and so may name each other's entries."""
    documents = [YamlFile(path) for path in paths]
    configs = [_parse(document) for document in documents]
    # From the text, so that an entry with a mistake of its own still counts as there.
    kinds = {n: _kind_of(node) for d in documents for n, node in d.members("profiles").items()}
    tools = [name for d in documents for section in _TOOL_SECTIONS for name in d.members(section)]
    for document in documents:
        _check_references(document, kinds, [*tools, *BUILT_IN_TOOL_NAMES])
    _raise_problems(documents)
    return configs


def parse_recipe_file(path: Path) -> RecipeSettings:
    """Read a YAML file that holds one recipe."""
    document = YamlFile(path)
    if "recipes" in document.members():
        advice = advised(Advice.PASS_PROFILES_FILE, ", and name a recipe.")
        raise UsageError(advised(f"{path} is a profiles file. ", advice))
    recipe = document.validate(RecipeSettings, ())
    _raise_problems([document])
    assert recipe
    return _with_places(document, recipe, ())


def _with_places(document: YamlFile, recipe: RecipeSettings, location: Location) -> RecipeSettings:
    """Give each step its line, for the mistakes that only show once its recipe is read."""
    for index, step in enumerate(recipe.steps or ()):
        own = (*location, "steps", index)
        step.note_place(f"{document.path}:{document.root.nearest(own).line}")
        _with_places(document, step, own)
    return recipe


def _raise_problems(documents: Sequence[YamlFile]) -> None:
    if problems := [problem for document in documents for problem in document.problems()]:
        raise UsageError("\n".join(problems))


def _kind_of(profile: Node) -> type[Profile]:
    return profile_kind(profile.value())


def _parse(document: YamlFile) -> Config:
    document.require_mapping()
    top = document.members()
    for key, node in top.items():
        if key not in _TOP_KEYS:
            document.report((key,), f"unknown key. {suggest(key, _TOP_KEYS[:-1])}")
        elif key in _SECTIONS:
            document.require_mapping(key)
        elif key == "version" and node.value() not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            document.report((key,), f"this relay reads version {FORMAT_VERSION}; upgrade it")
        elif key not in (*_LISTS, "history") and not isinstance(node.content, str):
            document.report((key,), "this must be one profile's name, or PROVIDER:MODEL")
    for name in document.members("tools"):
        if not _TOOL_NAME.fullmatch(name):
            document.report(("tools", name), "use at most 64 letters, digits, _ and - in the name")
    for name in document.members("recipes"):
        if FILE_OR_PHRASE.search(name):
            document.report(("recipes", name), "this would read as a file or a question; rename it")
    default = top.get("default")
    return Config(
        files=(document.path,),
        default=str(default.content) if default and default.value() is not None else None,
        profiles=dict(_profiles(document)),
        recipes={
            name: _with_places(document, recipe, ("recipes", name))
            for name, recipe in _section(document, "recipes", RecipeSettings).items()
        },
        tools=_section(document, "tools", ToolSettings),
        mcp_servers=_section(document, "mcp_servers", McpServerSettings)
        | _section(document, "mcpServers", McpServerSettings),
        masks=tuple(_masks(document)),
        history=_history(document),
        record_hosts=tuple(_recorder_list(document, "record_hosts", "recordHosts")),
        allow_hosts=tuple(_recorder_list(document, "allow_hosts", "allowHosts")),
        ignore=tuple(_recorder_list(document, "ignore")),
    )


def _history(document: YamlFile) -> dict[Path, str]:
    if node := document.members().get("history"):
        try:
            return {document.path: parse_history(as_text(node.value()))}
        except UsageError as error:
            document.report(("history",), str(error))
    return {}


def _as_list(document: YamlFile, key: str) -> list[Node]:
    """Return the items under a top-level key. A single value counts as a list of one."""
    node = document.members().get(key)
    if node is None or node.value() is None:
        return []
    return node.content if isinstance(node.content, list) else [node]


def _masks(document: YamlFile) -> Iterator[str]:
    for index, item in enumerate(_as_list(document, "mask")):
        from relaycli.store.masks.rules import named_rule, pattern_rule

        try:
            match item.content:
                case str(name):
                    yield named_rule(name)
                case {"pattern": Node(content=str(pattern)), **others} if not others:
                    yield pattern_rule(pattern)
                case _:
                    raise UsageError('this must be a name such as date, or {pattern: "…"}')
        except UsageError as error:
            document.report(("mask", index), str(error))


def _recorder_list(document: YamlFile, *spellings: str) -> Iterator[str]:
    for key in spellings:
        for index, item in enumerate(_as_list(document, key)):
            from relaycli.config.recording import HostPattern, checked_field

            check = checked_field if key == "ignore" else HostPattern.parse
            text = item.content if isinstance(item.content, str) else as_text(item.value())
            try:
                check(text)
                yield text
            except UsageError as error:
                document.report((key, index), str(error))


def _section(document: YamlFile, section: str, kind: type[_S]) -> dict[str, _S]:
    entries = {name: document.validate(kind, (section, name)) for name in document.members(section)}
    return {name: entry for name, entry in entries.items() if entry}


def _profiles(document: YamlFile) -> Iterator[tuple[str, Profile]]:
    for name, node in document.members("profiles").items():
        location = ("profiles", name)
        if ":" in name:
            document.report(location, "a colon would read as PROFILE:MODEL; rename the profile")
        profile = document.validate(_kind_of(node), location)
        if isinstance(profile, ModelProfile):
            # Only built-in ones: a profile that is not used must not import its package.
            provider = PROVIDERS.get(profile.provider)
            if provider and provider.needs_base_url and not profile.base_url:
                document.report(location, f"the {profile.provider} provider needs a 'base_url'")
        if profile:
            yield name, profile


def _texts(document: YamlFile, *location: str) -> Iterator[tuple[Location, str]]:
    """Yield the text at `location`, or each text of the list there."""
    node = document.members(*location[:-1]).get(location[-1])
    if node is None:
        return
    if isinstance(node.content, list):
        for index, item in enumerate(node.content):
            if isinstance(item.content, str):
                yield (*location, index), item.content
    elif isinstance(node.content, str) and node.value() is not None:
        yield location, node.content


def _check_references(
    document: YamlFile, kinds: dict[str, type[Profile]], tools: list[str]
) -> None:
    targets = list(_texts(document, "default"))
    for name in document.members("profiles"):
        for location, candidate in _texts(document, "profiles", name, "candidates"):
            targets.append((location, candidate))
            if kinds.get(candidate.partition(":")[0]) is CompositeProfile:
                advice = "Composites do not nest; list its candidates here."
                document.report(location, f"'{candidate}' is a composite. {advice}")
    for name in document.members("recipes"):
        targets += _texts(document, "recipes", name, "profile")
        checks = document.members("recipes", name).get("checks")
        items = checks.content if checks and isinstance(checks.content, list) else []
        for at, check in enumerate(items):
            match check.content:
                case {"profile": Node(content=str(target)) as node} if node.value() is not None:
                    targets.append((("recipes", name, "checks", at, "profile"), target))
        for location, tool in _texts(document, "recipes", name, "tools"):
            if tool not in tools:
                document.report(location, f"there is no tool '{tool}'. {suggest(tool, tools)}")
    for location, target in targets:
        if fault := target_fault(target, kinds):
            document.report(location, fault)
