"""Reading an output file, and giving the reference's lines the same form."""

import csv
import json

from tests.support.command import json_lines


def read_output(path):
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    return [without_details(line) for line in json_lines(path)]


def without_details(line):
    """Leave out an answer's usage, timing and the like."""
    if "outputText" not in line or "error" in line:
        return line
    answer = line.get("output", line["outputText"])
    return {"row": line["row"], "input": line["input"], "answer": answer}


def as_output(scenario, lines):
    if scenario.format == "csv":
        return [table_line(scenario, line) for line in lines]
    return [json_line(number, line) for number, line in enumerate(lines, 1)]


def json_line(number, line):
    if line.answer is None:
        return {"row": number, "input": line.cells, "skipped": True}
    return {"row": number, "input": line.cells, "answer": line.answer}


def table_line(scenario, line):
    cells = line.cells | {name: field(line.answer, name) for name in scenario.recipe.columns}
    if scenario.agreement:
        # So few rows teach a classifier nothing.
        cells["answered_by"] = None if line.answer is None else "model"
    return {name: cell_text(value) for name, value in cells.items()} | {"error": ""}


def field(value, column):
    for name in column.split("."):
        if isinstance(value, dict):
            value = value[name]
    return value


def cell_text(value):
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
