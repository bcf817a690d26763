"""`relay models`"""

import os
from dataclasses import dataclass
from typing import Annotated

from typer import Argument

from relaycli.cli.render import output
from relaycli.cli.shared_options import AsJson, ProfilesOptions
from relaycli.cli.signals import run_async
from relaycli.config.discovery import default_target
from relaycli.core.plumbing.jsontext import json_line
from relaycli.project.reach import ReachableModel, reachable_models


@dataclass(kw_only=True)
class Command(ProfilesOptions):
    """These are your profiles, and the models of each login, key and local server that is found.
    Give -m a target from the list. No model is called.
    """

    word: Annotated[str, Argument(metavar="WORD", help="Only names that contain this.")] = ""
    as_json: AsJson = False

    def run(self) -> int:
        self.warn_if_unapproved()
        return run_async(self._list)

    async def _list(self) -> int:
        config = self.loaded.config
        # Asking a profile's server sends its key, which a file may not do until it is approved.
        profiles = {} if self.loaded.pending else config.profiles
        models = await reachable_models(profiles, os.environ, self.word)
        default = default_target(config, os.environ)
        if self.as_json:
            for model in models:
                output.write(json_line(model.to_json() | {"default": model.target == default}))
        elif models:
            rows = [_row(model, is_default=model.target == default) for model in models]
            output.table([["TARGET", "WINDOW", "INPUT", "OUTPUT"], *rows])
            output.note("Prices are for a million tokens. A star marks the default.")
        if not models:
            which = f" has '{self.word}' in its name" if self.word else " was found"
            output.note(f"No model{which}. `relay doctor` shows which back ends answer.", None)
        return 0


def _row(model: ReachableModel, *, is_default: bool) -> list[str]:
    name = model.target
    if ":" not in name:
        name += f" ({model.provider}:{model.model})"
    if is_default:
        name += " *"
    window = f"{model.window:,}" if model.window else "?"
    if model.prices is None:
        unknown = "plan" if model.provider in ("claude-code", "codex") else "?"
        return [name, window, unknown, unknown]
    return [name, window, *map(_price, model.prices)]


def _price(usd: float) -> str:
    if not usd:
        return "free"
    return f"${usd:.2f}" if round(usd, 2) == round(usd, 4) else f"${usd:.3f}"
