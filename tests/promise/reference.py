"""What a run over some rows should write, and which calls it takes. It uses no part of relay."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.promise.model import answer
from tests.promise.rows import is_blank


class Line(NamedTuple):
    cells: dict
    answer: object  # None for a row that is skipped.


class Expected(NamedTuple):
    lines: list
    least_calls: Counter  # By prompt.
    most_calls: Counter


def expected(scenario, rows):
    recipe = scenario.recipe
    asked = defaultdict(Counter)  # How often equal rows made each request.

    def ask_for(asker):
        def ask(prompt):
            asked[prompt][asker] += 1
            return answer(prompt)

        return ask

    lines = []
    for row in rows:
        if is_blank(row):
            lines.append(Line(row, None))
        else:
            lines.append(Line(row, recipe.reference(row, ask_for(row["input"]))))
    if recipe.group_reference:
        lines = grouped(lines, recipe.group_reference, ask_for("a group"))

    if not scenario.temperature and "command" not in recipe.settings:
        return Expected(lines, Counter(asked.keys()), Counter(asked.keys()))
    # Equal rows ask for themselves. Rows that only have a part or a step in common may share it.
    least = Counter({prompt: max(askers.values()) for prompt, askers in asked.items()})
    most = Counter({prompt: askers.total() for prompt, askers in asked.items()})
    return Expected(lines, least, most)


def grouped(lines, reference, ask):
    teams = defaultdict(list)
    for line in lines:
        if line.answer is not None:
            teams[line.cells["team"]].append(line.answer)
    return [
        Line({"team": team, "count": len(answers)}, reference(answers, ask))
        for team, answers in teams.items()
    ]
