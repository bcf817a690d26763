"""`format` in a schema."""

from datetime import datetime, time

import pytest
from pydantic import BaseModel

from relaycli import DiscoverableTool, IncompleteAnswerError
from relaycli.core.schemas.answer import CheckedSchema, json_schema_of, validated
from relaycli.core.schemas.formats import EXAMPLES
from relaycli.core.schemas.parts import part_schema
from relaycli.core.schemas.validation import violations
from tests.support.upstream import Reply

DUE = {"type": "object", "properties": {"due": {"type": "string", "format": "date"}}}
VALID = {
    "date": ["2028-02-29"],
    "time": ["23:59:60Z", "08:00:00.25-05:30"],
    "date-time": ["2028-02-29t08:00:00z"],
    "email": ["o'neil+tag@mail.example.co.uk", '"a b"@example.org', "zoë@bücher.example"],
    "uri": ["mailto:a@example.org", "urn:isbn:0451450523", "http://u:p@[::1]:80/a?b=/c#d"],
    "uuid": ["123E4567-E89B-12D3-A456-426614174000"],
}
INVALID = {
    "date": ["soon", "2027-02-29", "20270101", "2027-1-1", "2027-W01-1", "2027-01-01T08:00:00Z"],
    "time": ["noon", "24:00:00Z", "08:00", "08:00:00"],
    "date-time": ["2027-01-01", "2027-02-30T08:00:00Z", "2027-01-01T08:00:00"],
    "email": ["@", "ann", "ann@", "Ann <a@example.org>", "a@b@c", "a..b@c.org", "a@b.org."],
    "uri": ["example.org", "/a/b", "http://a b", "http://a:port/", "http://a/%zz", "a:b#c#d"],
    "uuid": ["123e4567e89b12d3a456426614174000", "123e4567-e89b-12d3-a456-42661417400g"],
}


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}])
def test_each_format(name, draft):
    schema = {"format": name, **draft}
    assert [v for v in [EXAMPLES[name], *VALID[name], None, 7] if violations(v, schema)] == []
    wrong = ["", f"{EXAMPLES[name]}\n", *INVALID[name]]
    assert [v for v in wrong if "is not a valid" not in str(violations(v, schema))] == []


@pytest.mark.parametrize("name", ["ipv4", "regex", "hostname", "int32"])
def test_other_formats_are_not_checked(name):
    assert violations("( no", {"format": name}) == []


@pytest.mark.parametrize("target", ["openai:m", "anthropic:m", "ollama:m"])
async def test_a_wrong_format_is_repaired_once(ask, upstream, target):
    vague = Reply(value={"due": "soon"})
    upstream.script(vague, Reply(value={"due": "2027-01-05"}), vague)
    assert (await ask(target, schema=DUE)).output == {"due": "2027-01-05"}
    assert "$.due: 'soon' is not a valid date" in upstream.requests[1].prompt
    with pytest.raises(IncompleteAnswerError, match="not a valid date"):
        await ask(target, schema=DUE)


async def test_a_tool_does_not_run_on_a_wrong_format(ask, upstream):
    booked = []

    async def book(arguments):
        booked.append(arguments["due"])

    calls = [("book", {"due": "soon"}), ("book", {"due": "2027-01-05"})]
    upstream.script(Reply(calls=calls), Reply("Done."))
    await ask(tools=[DiscoverableTool(name="book", input_schema=DUE, execute=book)])
    assert booked == ["2027-01-05"]


class Meeting(BaseModel):
    start: datetime
    end: time


LOCAL = {"start": "2027-01-05T09:00:00", "end": "10:00"}


async def test_pydantic_decides_for_a_class_and_a_function(ask, upstream):
    def hours(start: datetime, end: time) -> int:
        """Count the hours."""
        return end.hour - start.hour

    upstream.script(Reply(calls=[("hours", LOCAL)]), Reply(value=LOCAL))
    result = await ask(schema=Meeting, tools=[hours])
    assert result.steps[0].tool_results[0].output == 1
    assert result.output == Meeting(**LOCAL)
    assert len(upstream.requests) == 2


def test_a_part_is_checked_as_the_whole_is():
    assert validated({"due": "soon"}, part_schema(DUE)).faults
    of_part = part_schema(json_schema_of(Meeting))
    assert not validated(LOCAL, CheckedSchema(of_part, lambda _: [])).faults
