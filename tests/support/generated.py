"""Files that are made from the code. `make generate` writes them, and a test checks for drift."""

import json
from typing import Literal

from pydantic import ConfigDict, create_model

from relaycli.cli.dispatch import load_command
from relaycli.cli.help_layout import SUMMARIES
from relaycli.cli.render import completion_scripts
from relaycli.config import schema
from relaycli.config.recipes import RecipeSettings
from relaycli.models.backends.registry import PROVIDERS
from relaycli.store.masks.rules import BUILT_IN_NAMES
from tests.support import pictures
from tests.support.command import ROOT
from tests.support.reply_shapes import reply_shapes

REFERENCE_HEAD = """\
# Commands

<!-- Made by `make generate`. Do not edit. -->

Options follow the command. An error is a few lines on stderr; `RELAY_DEBUG=1` adds the traceback.

| Exit | Meaning |
|---|---|
| 0 | A complete, valid answer; all checks pass |
| 1 | It ran and found failures: rows, checks, differences, a spent budget, a damaged or unwritable cassette |
| 2 | Wrong usage, configuration or input; nothing was sent |
| 3 | Authentication failed |
| 4 | Unavailable, rate limited or timed out, after retries and fallback |
| 5 | Any other model failure, or an answer that is cut, empty, refused, off its schema or stopped at the step limit. What came is still printed |
| 6 | Replay miss |
| 130 | Ctrl-C. Other signals also give 128 plus their number |
"""  # noqa: E501


def help_sections(command, path):
    if members := getattr(command, "commands", None):
        for name, member in members.items():
            yield from help_sections(member, f"{path} {name}")
    else:
        context = command.context_class(command, info_name=path, terminal_width=100)
        yield f"\n## {path}\n\n```text\n{command.get_help(context)}\n```\n"


def command_reference():
    commands = (help_sections(load_command(name), f"relay {name}") for name in SUMMARIES)
    return REFERENCE_HEAD + "".join(section for sections in commands for section in sections)


def profiles_schema():
    """In the snake_case spelling, which the manual uses."""
    pattern = create_model("MaskPattern", __config__=ConfigDict(extra="forbid"), pattern=(str, ...))
    file = create_model(
        "relay.yaml",
        __config__=ConfigDict(extra="forbid"),
        version=(int, 1),
        default=(str | None, None),
        profiles=(dict[str, schema.Profile] | None, None),
        recipes=(dict[str, RecipeSettings] | None, None),
        tools=(dict[str, schema.ToolSettings] | None, None),
        mcp_servers=(dict[str, schema.McpServerSettings] | None, None),
        history=(Literal["text", "spend", "off", False] | None, None),
        mask=(list[Literal[BUILT_IN_NAMES] | pattern] | None, None),
        **dict.fromkeys(["record_hosts", "allow_hosts", "ignore"], (list[str] | None, None)),
    ).model_json_schema(by_alias=False)
    for kind in ("RecipeSettings", "StepSettings"):
        recipe = file["$defs"][kind]["properties"]
        recipe["schema"] = recipe.pop("answer_schema")
        recipe["validate"] = recipe.pop("validations")
    file["$defs"]["ModelProfile"]["properties"]["provider"]["enum"] = [*PROVIDERS, "openrouter"]
    for definition in [file, *file["$defs"].values()]:
        for field in definition["properties"].values():
            field.pop("title", None)
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | file, indent=1)


GENERATED = {
    "docs/reference/commands.md": command_reference,
    "docs/pictures/table.svg": pictures.table,
    "docs/pictures/chat.svg": pictures.chat,
    "profiles/relay.schema.json": profiles_schema,
    "completions/relay.bash": completion_scripts.bash,
    "completions/_relay": completion_scripts.zsh,
    "completions/relay.fish": completion_scripts.fish,
    "relaycli/conformance/replies/shapes.json": reply_shapes,
}

if __name__ == "__main__":
    for name, make in GENERATED.items():
        (ROOT / name).write_text(make())
