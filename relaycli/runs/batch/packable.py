"""Whether a batch's rows can share calls, and whether that would pay."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.files.tables.spooled import Attached, Rows
from relaycli.runs.shared_prefix import shared_ends
from relaycli.runs.tasks.task import BoundRow, Task

_MIN_ROWS_FOR_HINT, _ROWS_LOOKED_AT = 500, 50
_MIN_TIMES_AS_LONG, _MIN_SHARED_LENGTH = 10, 400


def require_packable(task: Task[Any], rows: Rows) -> None:
    """Raise `UsageError` unless each row is a text for a model."""
    contents = map(rows.content_of, range(1, rows.count + 1))
    reason = None
    if not task.jobs:
        reason = "takes no program, which makes its own calls"
    elif any(job.tools for job in task.jobs):
        reason = "takes no tools, since each row would use them in its own way"
    elif task.job.recipe.attachments or any(isinstance(each, Attached) for each in contents):
        reason = "takes only text, and no attachments"
    if reason:
        raise UsageError(advised(Advice.PACK, f" {reason}"))


def hint_for(task: Task[Any], rows: Iterable[BoundRow], count: int) -> str:
    """Advise packing if there are many rows, and their shared text is far longer than their own."""
    job = task.job
    if count < _MIN_ROWS_FOR_HINT or job.tools or job.cassette.mode == "replay":
        return ""
    sample = (row for row in islice(rows, _ROWS_LOOKED_AT) if not isinstance(row.input, UsageError))
    prompts = list(filter(None, (task.first_prompt(row.input) for row in sample)))
    if len(prompts) < 2 or any(each.files or each.system != prompts[0].system for each in prompts):
        return ""
    texts = [prompt.text for prompt in prompts]
    around = len("".join(shared_ends(texts)))
    shared = len(f"{prompts[0].system or ''}{job.json_schema or ''}") + around
    own = max(sum(map(len, texts)) / len(texts) - around, 1)
    if shared < max(_MIN_TIMES_AS_LONG * own, _MIN_SHARED_LENGTH):
        return ""
    return advised(
        f"Each row pays for instructions {shared / own:,.0f} times as long as itself. With ",
        Advice.TRY_PACKING,
        ", rows share them.",
    )
