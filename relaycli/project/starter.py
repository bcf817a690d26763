"""Writing a first profiles file, from what this machine has."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from relaycli.config.discovery import load_config
from relaycli.config.locations import FILE_NAME
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.text import one_line, printable
from relaycli.models.backends.provider import Starter
from relaycli.models.backends.registry import PROVIDERS
from relaycli.project.survey import Detection, survey

_TEMPLATE = """\
# Profiles and recipes for relay. Keys never stand here, only the names of their variables.
version: 1

# The target when -m names none. relay picks no paid model for you.
{default}

profiles:
{profiles}
  # A composite tries its candidates in order.
  # primary:
  #   kind: composite
  #   candidates: [laptop, "anthropic:claude-sonnet-4-6"]

recipes:
  # relay run triage "The app crashes when I save"
  triage:
    description: Label a bug report
    prompt: "Label this report: {{{{ input }}}}"
    schema:
      type: object
      properties:
        label: {{enum: [bug, question, feature]}}
      required: [label]
"""


@dataclass(frozen=True, slots=True)
class _Entry:
    detection: Detection
    starter: Starter

    @property
    def served_model(self) -> str | None:
        """A chat model that a local server has, which costs nothing to use."""
        return next((model for model in self.detection.models if "embed" not in model), None)

    @property
    def is_usable(self) -> bool:
        return self.detection.found and bool(self.served_model or not self.starter.is_placeholder)

    def to_yaml(self) -> str:
        """The profile, as a comment if it is not usable."""
        lines = [
            f"{self.starter.name}:",
            f"  provider: {self.detection.provider}",
            f"  model: {json.dumps(self.served_model or self.starter.model)}",
        ]
        margin = "  " if self.is_usable else "  # "
        comment = printable(one_line(self.detection.detail, 90))
        return f"  # {comment}\n" + "".join(f"{margin}{line}\n" for line in lines)


async def write_starter_file(path: Path) -> list[str]:
    """Write a new profiles file, and approve it. Return the names of its usable profiles."""
    if path.exists():
        raise UsageError(f"{path} is already there, and was left as it is")
    entries = [
        _Entry(detection, provider.starter)
        for detection in await survey(os.environ)
        if (provider := PROVIDERS.get(detection.provider)) and provider.starter
    ]
    entries.sort(key=lambda entry: not entry.is_usable)
    free = next((entry.starter.name for entry in entries if entry.served_model), None)
    text = _TEMPLATE.format(
        default=f"default: {free}" if free else "# default: NAME",
        profiles="\n".join(entry.to_yaml() for entry in entries),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(text)
    approval = load_config(None, {}, path.parent).approval if path.name == FILE_NAME else None
    if approval and approval.path.samefile(path):
        approval.grant()
    return [entry.starter.name for entry in entries if entry.is_usable]
