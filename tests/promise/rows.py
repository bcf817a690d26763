"""Drawing a small table, and an edit to it."""

from tests.promise.model import FILLER

COLUMNS = ["id", "team", "input"]
TEAMS = ["north", "south", "west"]
THINGS = ["lamp", "kettle", "Tür", "clock", "radio", "oven", "piano", "printer", "heater", "fan"]
WEIGHTS = {"new": 9, "equal": 3, "other address": 2, "blank": 1}


def draw_rows(dice, *, long):
    """The first row is a new one, so that there is work to do and something to copy."""
    rows = [new_row(dice, long)]
    for kind in dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=dice.randint(2, 7)):
        earlier = dice.choice(rows)
        if kind == "new":
            rows.append(new_row(dice, long))
        elif kind == "equal":
            rows.append(earlier)
        elif kind == "other address":
            rows.append(earlier | {"input": earlier["input"].replace("ann@", "bob@")})
        else:
            rows.append(earlier | {"input": dice.choice(["", "  "])})
    dice.shuffle(rows)
    return [{"id": f"r{number}", **row} for number, row in enumerate(rows, 1)]


def new_row(dice, long):
    count = dice.randint(1, 3) if long else 1
    paragraphs = [sentence(dice, thing) for thing in dice.sample(THINGS, count)]
    if count > 1:
        paragraphs = [paragraph + FILLER for paragraph in paragraphs]
    return {"team": dice.choice(TEAMS), "input": "\n\n".join(paragraphs)}


def sentence(dice, thing):
    return f"My {thing} is {dice.choice(['broken', 'fine'])}, says ann@example.org today."


def draw_edit(dice, rows):
    """Change one row's first sentence, and perhaps reorder the rows and drop another."""
    changed, *others = dice.sample(rows, len(rows))
    rest = changed["input"].partition("today.")[2]
    edited = [changed | {"input": sentence(dice, "boiler") + rest}, *others[dice.randint(0, 1) :]]
    if dice.random() < 0.5:
        edited.sort(key=lambda row: row["id"])
    return edited


def is_blank(row):
    return not row["input"].strip()
