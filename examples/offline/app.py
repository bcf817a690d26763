"""An application that knows nothing of relay."""

import sys
from datetime import date

from openai import OpenAI


def answer(question: str) -> str:
    instructions = f"Today is {date.today()}. Answer in one sentence."
    response = OpenAI().responses.create(model="small", instructions=instructions, input=question)
    return response.output_text


if __name__ == "__main__":
    print(answer(sys.argv[1]))
