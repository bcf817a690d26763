"""A scripted model that answers rows alone or in packs."""

import json
import re

from tests.support.upstream import Reply


def prompts_in(text):
    """Return the prompt of each row of a pack by its number, or `None` if the text is no pack."""
    task, found, rest = text.partition("\n\n---\nDo the task above once for each row")
    if not found:
        return None
    rows = re.findall(r'^(\d+): (".*")$', rest, re.MULTILINE)
    return {number: task.replace("[ROW]", json.loads(row)) for number, row in rows}


def text_of(request):
    content = request.body["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def packed_value(answer):
    """In a pack, an object with one property is given as just that property's value."""
    is_single = isinstance(answer, dict) and len(answer) == 1
    return next(iter(answer.values())) if is_single else answer


class PackingModel:
    """`answer` is a function of a row's prompt. `spoil` may change a pack's values by number."""

    def __init__(self, answer, spoil=lambda values: values):
        self.answer, self.spoil = answer, spoil
        self.packs, self.alone = [], []

    def __call__(self, request):
        text = text_of(request)
        prompts = prompts_in(text)
        if prompts is None:
            self.alone.append(text)
            answer = self.answer(text)
            return Reply(answer) if isinstance(answer, str) else Reply(value=answer)
        self.packs.append(list(prompts.values()))
        values = {number: packed_value(self.answer(each)) for number, each in prompts.items()}
        spoilt = self.spoil(values)
        return Reply(value=spoilt) if isinstance(spoilt, dict) else spoilt

    @property
    def packed(self):
        return [prompt for pack in self.packs for prompt in pack]
