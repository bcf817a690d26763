"""A template can take neither long nor much memory, and loading one runs nothing."""

import datetime
from pathlib import Path

import pytest

from relaycli import UsageError
from relaycli.config import templates
from tests.support.command import relay

NINE = "([[],[],[],[],[],[],[],[],[]]|length)"


@pytest.mark.parametrize(
    "template",
    [
        f"{{{{ {NINE} ** ({NINE} ** {NINE}) }}}}",
        f"{{% autoescape {NINE} ** ({NINE} ** {NINE}) %}}{{% endautoescape %}}",
        "{{ 9 ** (9 ** 9) }}{{ {}|center(9 ** 12) }}",
    ],
)
def test_loading_evaluates_nothing(template):
    Path("relay.yaml").write_text(f"recipes: {{unused: {{prompt: '{template}'}}}}")
    relay("trust", timeout=60)
    assert "unused" in relay("recipes", timeout=60).stdout


@pytest.mark.parametrize(
    ("template", "limit"),
    [
        ("{{ 9 ** (9 ** 9) }}", "5 s"),
        ("{{ 'a' * 10 ** 11 }}", "32 MiB"),
        ("{{ text|center(40000000) }}", "32 MiB"),
        ("{% set a = text ~ text %}" + "{% set a = a ~ a %}" * 40 + "{{ a|length }}", "32 MiB"),
        ("{{ text }}" * 40, "32 MiB"),
    ],
    ids=["power", "repeat", "filter", "doubling", "plain"],
)
def test_a_template_past_a_limit_is_refused_and_the_next_one_works(template, limit):
    with pytest.raises(UsageError, match=f"past the limit of {limit}"):
        templates.render(template, {"text": "a" * 2**20})
    assert templates.render("{{ 1 + n }}", {"n": 1}) == "2"


def test_a_template_with_logic_takes_any_value():
    template = "{% for each in items %}{{ each }};{% endfor %}"
    assert (
        templates.render(template, {"items": ["é\ud800", None, {"a": 1}]})
        == 'é\ud800;null;{"a":1};'
    )
    assert templates.render(template, {"items": [datetime.date(2026, 1, 2)]}) == "2026-01-02;"
    with pytest.raises(UsageError, match="no attribute 'b'"):
        templates.render("{{ a.b + 1 }}", {"a": {}})
