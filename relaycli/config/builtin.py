"""The recipes that come with relay."""

from typing import Any

from relaycli.config.templates import INPUT_ALONE

# The tools package defines these. Their names are here so that a file can be checked without it.
BUILT_IN_TOOL_NAMES = ("read_file", "list_files", "search_files", "current_time")

BUILT_IN_RECIPES: dict[str, dict[str, Any]] = {
    "ask": {"description": "Send the input as it is", "prompt": INPUT_ALONE},
    "summarise": {
        "description": "Summarise a text",
        "vars": {"length": "a few sentences"},
        "prompt": "{{ input }}\n\n---\nSummarise the text above in {{ length }}.",
    },
    "extract": {
        "description": "Fill the JSON Schema given with --schema from a text",
        "system": "Extract the requested fields from the user's text. Use only what it says.",
        "schema": {},  # An empty schema stands for one that the caller must give.
        "prompt": INPUT_ALONE,
    },
    "commit-message": {
        "description": "Write a commit message for a diff",
        "system": (
            "You write git commit messages: an imperative subject of at most 60 characters and, "
            "if the change needs it, a blank line and a short body that says why. "
            "Reply with the message alone, with no quotes or code fence."
        ),
        "prompt": "Write the commit message for this diff.\n\n{{ input }}",
    },
    "translate": {
        "description": "Translate a text",
        "vars": {"language": "English"},
        "system": "Translate the text into {{ language }}. Reply with the translation alone.",
        "prompt": INPUT_ALONE,
        "combine": "join",
    },
}
