from pathlib import Path

from tests.support.command import json_lines, relay


def test_a_batch_and_a_comparison_on_the_embedded_model(demo_model):
    target = f"local:{demo_model}"
    Path("rows.csv").write_text("Country\nFrance\nJapan\nFrance\n")
    Path("capital.yaml").write_text("prompt: What is the capital of {{ country }}?")
    command = ["run", "capital.yaml", "--each", "rows.csv", "-m", target, "--cassette", "c.jsonl"]
    first, again = (json_lines(relay(*command).stdout) for _ in "12")
    assert ["Paris" in row["outputText"] for row in first] == [True, False, True]
    assert again == [row | {"replayed": True} for row in first]

    compared = json_lines(relay("replay", "c.jsonl", "--against", target, "--json").stdout)
    assert [line["verdict"] for line in compared] == ["same"] * 2
