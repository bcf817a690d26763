"""A user's program: two streamed calls, of which the second reads the first."""

import json
import os
import sys
import urllib.request


def ask(prompt):
    body = {
        "model": "gpt-4o-mini",
        "messages": [{"role": "user", "content": prompt}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    key = os.environ["OPENAI_API_KEY"]
    headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        events = [line.removeprefix(b"data: ") for line in response if line.startswith(b"data: {")]
    choices = [choice for event in events for choice in json.loads(event)["choices"]]
    if not choices or choices[-1]["finish_reason"] != "stop":
        sys.exit("The reply was cut.")
    return "".join(choice["delta"].get("content", "") for choice in choices)


if __name__ == "__main__":
    sys.excepthook = lambda kind, error, traceback: print(repr(error), file=sys.stderr)
    draft = ask("draft: " + sys.stdin.read().strip())
    print(ask("polish: " + draft))
