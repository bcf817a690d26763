"""What a batch takes besides its job and its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from relaycli.plumbing.limits import DEFAULT_WAIT_SECONDS


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """Named as the keywords of `Project.batch` are."""

    sheet: str | None = None
    map: Mapping[str, str] = field(default_factory=dict)
    limit: int | None = None

    output: Path | None = None
    keep: Sequence[str] | None = None
    explode: str | None = None
    only_failed: bool = False

    max_cost: float | None = None
    fresh: bool = False
    wait: float = DEFAULT_WAIT_SECONDS
    provider_batch: bool = False
