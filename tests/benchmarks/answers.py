"""What the benchmarks' server says under `/reading/`: an answer that suits the request."""

import json
import re

FEE = re.compile(r"A fee of \d+ euros is due|应付费用\d+元")
TEXT = "The customer reports a fault, and asks for a **refund** of the last invoice. " * 4


def message_for(request):
    """Return the assistant's message: a call of a tool, a value, or text."""
    last = request["messages"][-1]
    text = last["content"]
    if isinstance(text, list):
        text = "".join(part.get("text", "") for part in text)
    if request.get("tools") and last["role"] != "tool":
        tool = request["tools"][0]["function"]
        arguments = json.dumps(value_for(tool["parameters"], text))
        function = {"name": tool["name"], "arguments": arguments}
        call = {"index": 0, "id": "c", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}
    schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
    if schema:
        return {"role": "assistant", "content": json.dumps(value_for(schema, text))}
    return {"role": "assistant", "content": TEXT}


def value_for(schema, text, name="", definitions=None):
    """A list has an item for each fee in the text, and a label is the first that the text has."""
    definitions = schema.get("$defs", definitions)
    schema = schema.get("anyOf", [schema])[0]
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    kind = schema.get("type")
    if isinstance(kind, list):
        kind = kind[0]
    if "enum" in schema:
        return next((each for each in schema["enum"] if str(each) in text), schema["enum"][0])
    if kind == "object":
        properties = schema.get("properties", {})
        return {key: value_for(inner, text, key, definitions) for key, inner in properties.items()}
    if kind == "array":
        items = schema.get("items", {})
        return [value_for(items, fee, name, definitions) for fee in FEE.findall(text)]
    if kind in ("integer", "number"):
        digits = re.search(r"\d+", text)
        return int(digits[0]) if digits else 0
    if kind == "boolean":
        return len(text) % 2 == 0
    return text if name == "quote" else "A fault in the last invoice"
