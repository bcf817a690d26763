"""With a model that is right about what it sees, a split answer equals the unsplit one.

`SPLIT_SEEDS` sets how many documents are drawn.
"""

import json
import os
import random
import re
from typing import NamedTuple

import pytest

from relaycli import Project
from tests.support.reader import asked
from tests.support.upstream import Reply


class Script(NamedTuple):
    paid: str
    ordered: str
    priced: str
    pets: str
    fillers: list
    space: str = " "


SCRIPTS = [
    Script(
        "We paid {} euros for it.",
        "Next came order {}.",
        "That one cost {} euros.",
        "A dog lives here.",
        ["The yard was quiet.", "Nobody called on that day, and the gate stayed shut."],
    ),
    Script(
        "Мы заплатили {} рублей.",
        "Затем поступил заказ {}.",
        "Он стоил {} рублей.",
        "Здесь живёт собака.",
        ["Во дворе было тихо.", "В тот день никто не звонил."],
    ),
    Script(
        "我们支付了{}元。",
        "随后收到订单{}。",
        "它的价格是{}元。",
        "这里住着一只狗。",
        ["院子里很安静。", "那天没有人打电话，大门一直关着。"],
        space="",
    ),
    Script(
        "हमने {} रुपये दिए।",
        "फिर आदेश {} आया।",
        "उसका दाम {} था।",
        "यहाँ एक कुत्ता रहता है।",
        ["आँगन शांत था।", "उस दिन कोई नहीं आया।"],
    ),
    Script(
        "دفعنا {} درهما.",
        "ثم جاء الطلب {}.",
        "كان سعره {} درهما.",
        "هل تعلم أن كلبا يعيش هنا؟",
        ["كان الفناء هادئا.", "لم يتصل أحد في ذلك اليوم."],
    ),
]
PAYMENT = {"amount": {"type": "integer"}, "quote": {"type": "string"}}
ORDER = {"number": {"type": "integer"}, "price": {"type": "integer"}}
FIELDS = {
    "payments": {"type": "array", "items": {"type": "object", "properties": PAYMENT}},
    "total": {"type": "integer"},
    "has_pets": {"type": "boolean"},
    "orders": {"type": "array", "items": {"type": "object", "properties": ORDER}},
    "returned": {"type": "array", "items": {"type": "integer"}},
}
SCHEMA = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
LABEL = r"\[Page \d+\]"


def paragraph(dice, script):
    said = []
    for _ in range(dice.randint(1, 9)):
        kind = dice.choices(["filler", "paid", "order", "pets"], [8, 5, 2, 0.1])[0]
        if kind == "paid":
            said.append(script.paid.format(dice.choice([50, 50, 50, 70, dice.randint(1, 999)])))
        elif kind == "order":  # An item of two sentences.
            said += [script.ordered.format(dice.randint(1, 3)), script.priced.format(20)]
        else:
            said.append(script.pets if kind == "pets" else dice.choice(script.fillers))
    return script.space.join(said)


def table(dice):
    """Its columns come in any order, so a row means nothing without its header."""
    names = ["Article", *dice.sample(["Received", "Returned"], 2)]
    rows = [[dice.choice(["nails", "oil. Dark"]), *dice.choices("1279", k=2)] for _ in range(40)]
    rows = rows[: dice.randint(5, 40)]
    if dice.random() < 0.5:
        lines = [f"| {' | '.join(cells)} |" for cells in [names, *rows]]
        return "\n".join([lines[0], "|---|---|---|", *lines[1:]])
    return "\n".join(map(dice.choice(",;\t").join, [names, *rows]))


def with_pages(dice, script, text):
    """Break pages between rows and sentences, and inside the sentences about payments."""
    start_of_payment = re.escape(script.paid.partition("{}")[0])
    rows = [found.end() for found in re.finditer(r"\d( \|)?\n(?=[^\n])", text)]
    inside = [found.end() for found in re.finditer(start_of_payment, text)]
    ends = [found.end() for found in re.finditer(r"(?<!oil)[.।؟] |。(?!\n)|\n\n", text)]
    places = sorted({*dice.sample(rows + inside + ends, len(text) // 400)} - {len(text)})
    pages = [text[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]
    labelled = (f"[Page {n}]\n{page.rstrip()}\n\n" for n, page in enumerate(pages, 1))
    return "".join(labelled)


def document(dice, script):
    blocks = []
    for _ in range(dice.randint(4, 12)):
        blocks.append(paragraph(dice, script))
        if dice.random() < 0.2:
            blocks.append(table(dice))
    text = "\n\n".join(blocks)
    return with_pages(dice, script, text) if dice.random() < 0.5 else text


def pattern_of(*sentences):
    words = " ".join(sentences).replace("{}", " {} ").split()
    return r"\s*".join(r"(\d+)" if word == "{}" else re.escape(word) for word in words)


def returned_in(text):
    column, returned = None, []
    for line in text.splitlines():
        cells = [cell.strip() for cell in re.split(r"[|,;\t]", line.strip("| "))]
        if "Returned" in cells:
            column = cells.index("Returned")
        elif len(cells) == 3 and cells[1].isdigit() and column:
            returned.append(int(cells[column]))
    return returned


def read(script, text):
    prose = " ".join(re.sub(LABEL, " ", text).split())
    payments = [
        {"amount": int(found[1]), "quote": script.paid.format(found[1])}
        for found in re.finditer(pattern_of(script.paid), prose)
    ]
    orders = re.findall(pattern_of(script.ordered, script.priced), prose)
    return {
        "payments": payments,
        "total": sum(each["amount"] for each in payments),
        "has_pets": script.pets in prose,
        "orders": [{"number": int(number), "price": int(price)} for number, price in orders],
        "returned": returned_in(text),
    }


def model_for(script):
    def model(request):
        text = asked(request)
        if "Make one answer" in text:
            answers = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
            total = sum(each["total"] or 0 for each in answers)
            return Reply(value={"total": total, "has_pets": any(a["has_pets"] for a in answers)})
        value = read(script, text)
        if "one part of a longer text" in json.dumps(request.body["messages"][0]):
            value |= {name: value[name] or None for name in ("total", "has_pets")}
        return Reply(value=value)

    return model


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPLIT_SEEDS", "15"))))
async def test_the_split_answer_is_the_unsplit_one(server, seed):
    dice, script = random.Random(seed), SCRIPTS[seed % len(SCRIPTS)]
    text = document(dice, script)
    server.script(model_for(script))
    recipe = {"prompt": "{{ input }}", "schema": SCHEMA}
    if dice.random() < 0.5:
        recipe["quotes"] = ["payments.quote"]
    async with Project() as project:
        whole = await project.run(recipe, text)
        for size in [dice.randint(60, 100), dice.randint(100, 300), 500, "1 page", "2 pages"]:
            split = await project.run(recipe, text, split=size)
            assert split.output == whole.output, f"in parts of {size}:\n{text}"
    assert len(server.requests) > 3
