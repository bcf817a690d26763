"""The features that `relaycli-slim` leaves to extras. `relaycli` has them all."""

import shlex
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from relaycli.core.errors import MissingExtraError
from relaycli.core.plumbing.jsontext import parse_json

EXTRAS = {
    "agreement": ("Labelling with a local classifier", "numpy scipy sklearn"),
    "chat": ("The chat's prompt", "prompt_toolkit"),
    "documents": (
        "An image, a document or a workbook",
        "PIL anydoc bs4 lxml mammoth markdownify openpyxl pi_heif pypdfium2 python_calamine",
    ),
    "litellm": ("This provider", "litellm"),
    "local": ("The embedded model", "huggingface_hub tqdm"),
    "mcp": ("An MCP server", "mcp"),
    "parquet": ("Parquet", "pyarrow"),
}
"""For each extra, what needs it and the modules that it brings."""


@cache
def require_extra(name: str) -> None:
    """Raise `MissingExtraError`, with the command that installs it, unless an extra is there."""
    feature, modules = EXTRAS[name]
    if not all(map(find_spec, modules.split())):
        raise MissingExtraError(
            f"{feature} needs the extra '{name}'. Install it with:\n"
            f"pip install {shlex.quote(_requirement(name))}"
        )


def _requirement(extra: str) -> str:
    """Name the place that relay came from, since its name on a public index is not its own."""
    from importlib.metadata import PackageNotFoundError, distribution

    with suppress(PackageNotFoundError, ValueError):
        origin = parse_json(distribution("relaycli-slim").read_text("direct_url.json") or "")
        url = origin["url"]
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return f"relaycli-slim[{extra}] @ {url}{folder}"
    return f"./packages/slim[{extra}]"
