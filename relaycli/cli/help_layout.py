"""How `--help` groups the commands and their options."""

from typing import TYPE_CHECKING

from typer.core import TyperCommand

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

# Here, and not with each command, so that `relay --help` imports none of them.
COMMAND_GROUPS = {
    "Tables, documents and questions": {
        "run": "Run a recipe, once or on each row of a file.",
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
        "doctor": "Show which back ends are within reach.",
        "profiles": "List the profiles.",
        "conformance": "Check what a back end really supports.",
        "trust": "Approve the relay.yaml that was found here.",
        "completion": "Print a completion script for a shell.",
    },
}
SUMMARIES = {name: text for group in COMMAND_GROUPS.values() for name, text in group.items()}

_OPTION_GROUPS = {
    "The input": "var file no-stdin as-text encoding split quote",
    "Many rows": (
        "each output limit sample jobs map keep explode sheet attach as-shown "
        "only-failed fresh wait unique agreement provider-batch"
    ),
    "The model": (
        "model system schema max-output-tokens temperature tool yes max-steps option "
        "base-url api-key-env profiles"
    ),
    "Recording": (
        "record replay cassette any-model rerun-tools "
        "mask ignore strict record-host allow-host offline"
    ),
}
_MAX_UNGROUPED_OPTIONS = 16


class GroupedHelp(TyperCommand):
    """Puts a long list of options under headings, after those that are the command's own."""

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        records = {
            max(each.opts, key=len).removeprefix("--"): (each.param_type_name, record)
            for each in self.get_params(ctx)
            if (record := each.get_help_record(ctx))
        }
        if len(records) <= _MAX_UNGROUPED_OPTIONS:
            super().format_options(ctx, formatter)
            return
        groups = {
            title: [records.pop(name)[1] for name in names.split() if name in records]
            for title, names in _OPTION_GROUPS.items()
        }
        own = {
            f"{kind.title()}s": [row for row_kind, row in records.values() if row_kind == kind]
            for kind in ("argument", "option")
        }
        for title, rows in (own | groups).items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
