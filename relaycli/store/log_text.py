"""What the log keeps of a prompt or an answer."""

from collections.abc import Iterable, Sequence

from relaycli.core.plumbing.jsontext import well_formed
from relaycli.store.masks.masker import Masker, Masks

MAX_LENGTH = 16_000
# Read past the cut, so that a value which lies across it is found whole.
_MARGIN = 4000


class LogText:
    """Cuts a run's texts short, and masks keys and whatever the user's `rules` find."""

    def __init__(self, rules: Sequence[str], keys: Iterable[str | None]) -> None:
        self._masker = Masker(Masks(rules, keys))

    def __call__(self, text: str) -> str:
        start = well_formed(text[: MAX_LENGTH + _MARGIN])
        masked = self._masker.mask_text(start)
        if len(text) > len(start):  # Masking may have moved a value that was cut into view.
            return masked[:-_MARGIN][:MAX_LENGTH] + "…"
        return masked if len(masked) <= MAX_LENGTH else masked[:MAX_LENGTH] + "…"
