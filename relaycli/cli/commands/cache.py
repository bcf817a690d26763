"""`relay cache`"""

import math
import time
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from relaycli.cli.render import output
from relaycli.cli.shared_options import ProfilesOptions
from relaycli.core.durations import parse_duration
from relaycli.core.plumbing.storage import cache_path
from relaycli.core.plumbing.text import counted, file_size
from relaycli.store.cache_upkeep import CacheSize, survey_cache


@dataclass(kw_only=True)
class Command(ProfilesOptions):
    """Alone, it says where the cache is and how large. A row that is cleared is paid for again when
    it is next run. Cassettes, chats, the log and uncollected provider batches are kept elsewhere.
    """

    clear: Annotated[bool, Option("--clear", help="Delete what is in it.")] = False
    older_than: Annotated[
        str | None,
        Option(
            "--older-than", metavar="DURATION", help="Only answers older than this, such as 30d."
        ),
    ] = None

    def run(self) -> None:
        age = self.older_than
        before = math.inf if age is None else time.time() - parse_duration(age)
        found = survey_cache(written_before=before, delete=self.clear)
        if self.clear:
            in_use = f" A run is using {counted(found.in_use, 'more row')}." if found.in_use else ""
            output.line(f"Deleted {_amount(found)}.{in_use}")
            return
        output.line(str(cache_path("")))
        output.line(_amount(found) + (f" older than {age}; --clear deletes them" if age else ""))


def _amount(found: CacheSize) -> str:
    return f"{counted(found.rows, 'row')} ({file_size(found.size) if found.size else '0 kB'})"
