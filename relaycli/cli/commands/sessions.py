"""`relay sessions`"""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument

from relaycli.chat.saved import SavedChat
from relaycli.cli.render import output
from relaycli.cli.render.transcript import transcript
from relaycli.cli.shared_options import AsJson, ProfilesOptions
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import json_line
from relaycli.core.plumbing.text import one_line
from relaycli.core.types import ModelMessage


@dataclass(kw_only=True)
class List(ProfilesOptions):
    """List the saved chats, the latest first."""

    as_json: AsJson = False

    def run(self) -> None:
        summaries = []
        for chat in SavedChat.latest_first():
            try:
                state = chat.load()
            except UsageError as error:
                output.warn(str(error))
                continue
            summaries.append(
                {
                    "name": chat.name,
                    "updated": f"{chat.updated:%Y-%m-%d %H:%M}",
                    "target": state.target,
                    "turns": len(state.turn_starts),
                    "start": one_line(state.messages[0].shown, 30) if state.messages else "",
                }
            )
        if self.as_json:
            output.write(b"".join(map(json_line, summaries)))
        elif summaries:
            rows = ([str(cell) for cell in summary.values()] for summary in summaries)
            output.table([[name.upper() for name in summaries[0]], *rows])
        else:
            output.note("There are no saved chats.", None)


@dataclass(kw_only=True)
class Show(ProfilesOptions):
    """Print a saved chat."""

    name: Annotated[str, Argument(metavar="SESSION")]
    as_json: AsJson = False

    def run(self) -> None:
        state = SavedChat.existing(self.name).load()
        if self.as_json:
            output.write(json_line(state.to_json()))
            return
        system = [ModelMessage(role="system", content=state.system)] if state.system else []
        output.write(transcript([*system, *state.messages]))


@dataclass(kw_only=True)
class Remove(ProfilesOptions):
    """Remove saved chats."""

    names: Annotated[list[str], Argument(metavar="SESSION...")]

    def run(self) -> None:
        for chat in [SavedChat.existing(name) for name in dict.fromkeys(self.names)]:
            chat.remove()
            output.note(f"Removed {chat.name}", None)


SUBCOMMANDS = {"list": List, "show": Show, "remove": Remove, "rm": Remove}
