"""`relay init`"""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from relaycli.cli import output
from relaycli.cli.loop import run_async
from relaycli.cli.options import ProfilesOptions
from relaycli.config.discovery import load_config
from relaycli.config.locations import FILE_NAME
from relaycli.core.errors import UsageError
from relaycli.core.providers import DEMO_TARGET
from relaycli.plumbing.storage import config_folder
from relaycli.project.survey import Finding, survey

# For each provider: a name for its profile, and a model to start with.
_STARTERS = {
    "claude-code": ("claude", "sonnet"),
    "codex": ("codex-login", "gpt-5.5"),
    "opencode": ("opencode-login", "PROVIDER/MODEL"),
    "anthropic": ("sonnet", "claude-sonnet-4-6"),
    "openai": ("gpt", "gpt-5.4-mini"),
    "open-router": ("router", "openrouter/auto"),
    "deepseek": ("deepseek-api", "deepseek-flash"),
    "ollama": ("laptop", "qwen3:8b"),
    "lm-studio": ("studio", "MODEL"),
    "google": ("gemini", "gemini-flash-latest"),
    "local": ("demo", DEMO_TARGET.partition(":")[2]),
}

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


@dataclass(kw_only=True)
class Command(ProfilesOptions):
    """What is not found is written as a comment. A file that is there is never overwritten."""

    user: Annotated[
        bool, Option("--user", help="Write your own config, which counts in every folder.")
    ] = False

    def run(self) -> int:
        path = self.profiles or (config_folder() if self.user else Path()) / FILE_NAME
        if path.exists():
            raise UsageError(f"{path} is already there, and was left as it is")
        return run_async(lambda: self._write(path))

    async def _write(self, path: Path) -> int:
        findings = await survey(os.environ)
        usable = [finding for finding in findings if _is_usable(finding)]
        free = next((_STARTERS[each.provider][0] for each in usable if _chat_models(each)), None)
        text = _TEMPLATE.format(
            default=f"default: {free}" if free else "# default: NAME",
            profiles="\n".join(map(_profile, sorted(findings, key=lambda f: f not in usable))),
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        approval = load_config(None, {}, path.parent).approval if path.name == FILE_NAME else None
        if approval and approval.path.samefile(path):
            approval.grant()
        names = ", ".join(_STARTERS[finding.provider][0] for finding in usable)
        output.note(f"Wrote {path}, with the profiles: {names or 'none'}", None)
        return 0


def _chat_models(finding: Finding) -> list[str]:
    return [model for model in finding.models if "embed" not in model]


def _is_usable(finding: Finding) -> bool:
    if finding.provider in ("ollama", "lm-studio"):
        return bool(_chat_models(finding))
    return finding.is_there and finding.provider != "opencode"  # Only its user knows its models.


def _profile(finding: Finding) -> str:
    name, model = _STARTERS[finding.provider]
    model = next(iter(_chat_models(finding)), model)
    lines = [f"{name}:", f"  provider: {finding.provider}", f"  model: {json.dumps(model)}"]
    margin = "  " if _is_usable(finding) else "  # "
    comment = output.printable(output.one_line(finding.detail, 90))
    return f"  # {comment}\n" + "".join(f"{margin}{line}\n" for line in lines)
