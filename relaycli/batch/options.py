"""What a batch takes besides its job and its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from relaycli.core.errors import UsageError, require_counts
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
    keeps_shortfalls: bool = False
    """Whether an answer that fell short stays. Asking until it does not would raise a score."""

    def __post_init__(self) -> None:
        require_counts(limit=self.limit)
        if self.max_cost is not None and not self.max_cost >= 0:
            raise UsageError(f"max_cost must be 0 or more, not {self.max_cost!r}")
        if isinstance(self.keep, str):
            raise TypeError("keep is a list; put the name in one")
