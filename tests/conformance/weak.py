"""A weak model behind a sound server."""

import json
import random

from tests.conformance.model import (
    Model,
    answer_to,
    choice_of,
    demanded_schema,
    instance_of,
    schemas_of,
    text_of,
    think,
)
from tests.support.upstream import Reply


def weak_model(seed):
    """Whatever a model can get wrong by itself, behind a server that does all it should."""
    draw = random.Random(seed)
    skill = draw.choice([0, 0.3, 0.7])
    habit = draw.choice([None, None, "I don't know.", ""])

    def answer(text):
        if draw.random() < skill:
            return answer_to(text)
        if habit is not None:
            return habit
        right = answer_to(text)
        return draw.choice(
            [
                text,
                right[: len(right) // 2],
                " ".join(word for word in right.split() if word.isascii()),
                "la " * 2000,
                " ".join(["so"] * 16),
                '{"name": "track_parcel", "arguments": {"parcel": "x"}}',
                '<tool_call>{"name": "track_parcel", "argu',
                'I would call "track_parcel" \ufffd?',
            ]
        )

    def weakly(body, _):
        text = text_of([body.get(part) for part in ("system", "messages", "input")])
        tools, choice = schemas_of(body), choice_of(body)
        if schema := demanded_schema(body, text):
            return Reply(
                value=instance_of(json.loads(json.dumps(schema).replace("code w", "")), "")
            )
        is_bound = choice not in ("auto", "none") and '"strict": true' in json.dumps(body)
        if (
            tools
            and choice != "none"
            and not is_bound
            and (choice != "auto" or draw.random() < 0.5)
        ):
            name = draw.choice([*tools, "made_up"] if choice == "auto" else list(tools))
            arguments = draw.choice([{}, {"parcel": 7}, {"what": "ever"}])
            return Reply(calls=[(choice if choice in tools else name, arguments)])
        return think(body, answer)

    return Model(think=weakly, is_paced=False)
