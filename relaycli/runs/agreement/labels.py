"""Answers as rows of codes, which is all that the rounds and the learner know of them."""

from copy import deepcopy
from operator import eq

from relaycli.core.digest import canonical_json
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.schemas.answer import Answer, AnswerSchema, json_schema_of, validated
from relaycli.engine.results import SendResult
from relaycli.runs.agreement.rounds import Label
from relaycli.runs.agreement.share import choices_in

_LEFT_OUT = ""


class Labels:
    """Gives each value of each property a code. One that an answer leaves out has a code too."""

    def __init__(self, schema: AnswerSchema) -> None:
        self._schema = schema
        self.values = {
            name: [*map(canonical_json, choices)]
            for name, choices in choices_in(json_schema_of(schema)).items()
        }
        """For each property, the JSON of its values, in the order of their codes."""
        self._given: dict[Label, str] = {}
        self._answers: dict[Label, Answer] = {}

    def of(self, result: SendResult) -> Label:
        """Return the label of a model's answer."""
        answer, codes = result.output_json, []
        for name, known in self.values.items():
            is_there = isinstance(answer, dict) and name in answer
            value = canonical_json(answer[name]) if is_there else _LEFT_OUT
            if value not in known:
                known.append(value)
            codes.append(known.index(value))
        label = tuple(codes)
        self._given.setdefault(label, result.text)
        return label

    def result_for(self, guess: Label) -> SendResult:
        """Make the valid answer for a guess."""
        if guess not in self._answers:
            self._answers[guess] = self._answer_for(guess)
        answer = self._answers[guess]
        return SendResult(messages=[], steps=[], text=answer.text, output=deepcopy(answer.value))

    def _answer_for(self, guess: Label) -> Answer:
        value: JsonObject = {
            name: parse_json(known[code])
            for (name, known), code in zip(self.values.items(), guess, strict=True)
            if known[code] != _LEFT_OUT
        }
        answer = validated(value, self._schema)
        if not answer.faults:
            return answer
        # The schema forbids this mix, so the proof has it as wrong, and any other does no harm.
        nearest = max(self._given, key=lambda given: sum(map(eq, given, guess)))
        return validated(parse_json(self._given[nearest]), self._schema)
