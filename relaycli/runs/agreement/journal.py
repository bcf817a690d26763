"""The rounds that were asked, kept with the answers.

A run that goes on, or a replay, takes the same rounds again. So it makes no new call, and goes on
with the one audit, where a new one would spend the risk again.
"""

from pydantic import TypeAdapter, ValidationError

from relaycli.core.digest import invocation_digest
from relaycli.runs.agreement.rounds import Round
from relaycli.runs.row_cache import RowCache
from relaycli.store.records import RoundPlan

_ROUND = TypeAdapter(Round)


class RoundLog:
    """Stores each round under a digest of the table, the share and the rounds before it."""

    def __init__(self, cache: RowCache, name: str, *, fresh: bool) -> None:
        self._cache, self._name, self._is_fresh = cache, name, fresh

    def next_round(self) -> Round | None:
        """Return the round that an earlier run asked at this point, if any."""
        if self._is_fresh or not (plan := self._cache.plan(RoundPlan, self._name)):
            return None
        try:
            return _ROUND.validate_python([plan.data.get(key) for key in Round._fields])
        except ValidationError:
            return None

    def advance(self, asked: Round) -> None:
        """Note the round that is asked now."""
        if asked != self.next_round():
            self._cache.keep_plan(RoundPlan, self._name, **asked._asdict())
        self._name = invocation_digest([self._name, *asked])
