"""`relay init`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from relaycli.cli.render import output
from relaycli.cli.shared_options import ProfilesOptions
from relaycli.cli.signals import run_async
from relaycli.config.locations import FILE_NAME
from relaycli.core.plumbing.storage import config_folder
from relaycli.project.starter import write_starter_file


@dataclass(kw_only=True)
class Command(ProfilesOptions):
    """What is not found is written as a comment. A file that is there is never overwritten."""

    user: Annotated[
        bool, Option("--user", help="Write your personal file, which applies in every folder.")
    ] = False

    def run(self) -> int:
        path = self.profiles or (config_folder() if self.user else Path()) / FILE_NAME
        return run_async(lambda: self._write(path))

    async def _write(self, path: Path) -> int:
        names = ", ".join(await write_starter_file(path))
        output.note(f"Wrote {path}, with the profiles: {names or 'none'}", None)
        return 0
