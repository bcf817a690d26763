"""The summary of a batch with `agreement`: savings, the proven share, and rare labels."""

import math
from collections import Counter
from collections.abc import Iterator

from relaycli.core.plumbing.text import counted
from relaycli.engine.pricing import Bill
from relaycli.runs.agreement.labels import Labels
from relaycli.runs.agreement.rounds import Label, Rounds
from relaycli.runs.trace import Tally

_MAX_LABELS_SHOWN = 8


def report(
    rounds: Rounds, labels: Labels, lines: Counter[Label], guessed: int, packed: int, asked: Bill
) -> Iterator[Tally]:
    """Yield the summary. `lines` counts the table's labels, and `asked` is the model's bill."""
    by_model = lines.total() - guessed
    if rounds.checked and not rounds.packs:
        differing = f"{sum(rounds.checked)} of {counted(len(rounds.checked), 'packed answer')}"
        yield Tally(f"{differing} differed from the answers alone, so the rest were not packed.")
    if not (guessed or packed):
        yield Tally("The model answered every row: they are too few or too hard for a classifier.")
        return
    saved = asked.usd / by_model * guessed
    saving = f", which saved about ${saved:,.{2 if saved >= 1 else 4}f}" if saved else ""
    in_packs = f" ({packed:,} of them packed)" if packed else ""
    yield Tally(
        f"The model answered {by_model:,}{in_packs}, and the classifier {guessed:,}{saving}."
    )
    yield Tally(
        f"With 95% confidence, at least {math.floor(rounds.proven_share * 1000) / 10:g}% of the "
        f"lines are what the model would have said{' alone' if packed else ''}. Agreeing with it is"
        " not being right."
    )
    agreed = sum(guess == answer for guess, answer in rounds.drawn)
    yield Tally(f"Audit: {agreed:,} of {counted(len(rounds.drawn), 'random row')} agreed.")
    for at, (name, values) in enumerate(labels.values.items()):
        names = [value.strip('"') or "left out" for value in values]
        yield Tally(f"  {name}: {_recall_by_label(rounds, at, names)}")
    for at, (name, values) in enumerate(labels.values.items()):
        counts = Counter(dict.fromkeys(range(len(values)), 0))
        for label, count in lines.items():
            counts[label[at]] += count
        rare = [code for code, n in counts.most_common()[::-1] if n <= rounds.allowed_errors]
        if shown := [f"{values[c] or 'left out'} ({counts[c]:,})" for c in rare]:
            rest = shown[_MAX_LABELS_SHOWN:]
            more = f" and {len(rest)} more" if rest else ""
            yield Tally(
                f"Rare in '{name}': {', '.join(shown[:_MAX_LABELS_SHOWN])}{more}. Since "
                f"{rounds.allowed_errors:,} lines may differ, the proof allows all of such a label "
                "to be missed.",
                is_warning=True,
            )


def _recall_by_label(rounds: Rounds, field: int, names: list[str]) -> str:
    """How often the classifier found each label that the model gave. The worst come first."""
    pairs = [(guess[field], answer[field]) for guess, answer in rounds.drawn if answer]
    given = Counter(answer for _, answer in pairs)
    found = Counter(answer for guess, answer in pairs if guess == answer)
    order = sorted(given, key=lambda code: (found[code] / given[code], code))
    said = [f"{names[code]} {found[code]}/{given[code]}" for code in order[:_MAX_LABELS_SHOWN]]
    if rest := order[_MAX_LABELS_SHOWN:]:
        together = f"{sum(found[code] for code in rest)}/{sum(given[code] for code in rest)}"
        said.append(f"{counted(len(rest), 'other')} {together}")
    return ", ".join(said)
