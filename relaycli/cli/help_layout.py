"""How `--help` groups the commands and their options."""

from typing import TYPE_CHECKING

from typer.core import TyperCommand

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

# Here, and not with each command, so that `relay --help` imports none of them.
COMMAND_GROUPS = {
    "Tables, documents and questions": {
        "run": "Ask a question, or run a recipe once or on each row of a file.",
        "eval": "Score recipes and models on cases, and compare them.",
        "chat": "Talk to a model, with tools.",
        "recipes": "List the recipes, or show one.",
        "sessions": "List, show and remove saved chats.",
        "log": "Find earlier runs, and add up what they cost.",
        "cache": "Show or clear the cache of batches' answers.",
    },
    "Testing an application": {
        "exec": "Record or replay the model calls of any program.",
        "replay": "Verify and show cassettes, or compare them with another model.",
        "cassette": "Inspect, compare, prune and merge cassettes.",
        "serve": "Serve the OpenAI and Anthropic APIs from your profiles.",
    },
    "Setting up": {
        "init": "Write a relay.yaml for what this machine has.",
        "doctor": "Show which back ends are available.",
        "models": "List the available models, with context window and price.",
        "profiles": "List the profiles, or set your default model.",
        "conformance": "Check what a back end really supports.",
        "trust": "Approve the relay.yaml that was found here.",
        "completion": "Print a completion script for a shell.",
    },
}
SUMMARIES = {name: text for group in COMMAND_GROUPS.values() for name, text in group.items()}

_EVERYDAY = "model file continue session system schema extract raw tool mcp each output json"
_OPTION_GROUPS = {
    "The input": "var file no-stdin as-text encoding split quote",
    "Many rows": (
        "each output limit sample jobs map keep explode sheet attach as-shown "
        "where only-failed fresh wait unique pack agreement provider-batch"
    ),
    "The model": (
        "model system schema max-output-tokens temperature tool mcp yes max-steps option "
        "base-url api-key-env profiles"
    ),
    "Recording": (
        "record replay cassette any-model rerun-tools "
        "mask ignore strict record-host allow-host offline"
    ),
}
_MAX_UNGROUPED_OPTIONS = 16


class GroupedHelp(TyperCommand):
    """Puts a long list of options under headings, with those that are used most at the top."""

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        records = {
            max(each.opts, key=len).removeprefix("--"): (each.param_type_name, record)
            for each in self.get_params(ctx)
            if (record := each.get_help_record(ctx))
        }
        if len(records) <= _MAX_UNGROUPED_OPTIONS:
            super().format_options(ctx, formatter)
            return

        def take(names: str) -> list[tuple[str, str]]:
            return [records.pop(name)[1] for name in names.split() if name in records]

        everyday = take(_EVERYDAY) if self.name in ("run", "chat") else []
        groups = {title: take(names) for title, names in _OPTION_GROUPS.items()}
        arguments = [row for kind, row in records.values() if kind == "argument"]
        others = [row for kind, row in records.values() if kind == "option"]
        if everyday:
            sections = {"Everyday options": everyday, **groups, "Other options": others}
        else:
            sections = {"Options": others, **groups}
        for title, rows in {"Arguments": arguments, **sections}.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
