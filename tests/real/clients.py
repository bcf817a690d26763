"""Programs that use a client at its default settings. `python clients.py NAME` prints its result.

They run in a venv of their own, which holds no relay.
"""

import json
import os
import sys

GPT, CLAUDE, GEMINI = (
    os.environ.get("MODEL", name)
    for name in ("gpt-5.4-mini", "claude-haiku-4-5", "gemini-2.5-flash")
)
QUESTION = "What is 2 + 3?"
MESSAGES = [{"role": "user", "content": QUESTION}]
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def openai_chat():
    import openai

    chat = openai.OpenAI().chat.completions
    stream = chat.create(model=GPT, messages=MESSAGES, max_tokens=12, stream=True)
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    whole = chat.create(model=GPT, messages=MESSAGES, max_tokens=12, logprobs=True, store=True)
    return [streamed, whole.choices[0].message.content]


def openai_responses():
    import openai

    responses = openai.OpenAI().responses
    first = responses.create(model=GPT, input=QUESTION, max_output_tokens=16)
    asked = {"model": GPT, "input": "And again?", "max_output_tokens": 16}
    with responses.stream(previous_response_id=first.id, **asked) as stream:
        streamed = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
    return [first.output_text, streamed]


def openai_embeddings():
    import openai

    return (
        openai.OpenAI()
        .embeddings.create(model="text-embedding-3-small", input="A")
        .data[0]
        .embedding
    )


def openai_images():
    import base64

    import openai

    client, picture = openai.OpenAI(), ("dot.png", base64.b64decode(PIXEL), "image/png")
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    seen = client.chat.completions.create(model=GPT, messages=[{"role": "user", "content": [part]}])
    made = client.images.generate(model="gpt-image-1", prompt="A dot")
    edited = client.images.edit(model="gpt-image-1", prompt="A red dot", image=picture)
    return [seen.choices[0].message.content, *(r.data[0].b64_json == PIXEL for r in (made, edited))]


def anthropic_messages():
    import anthropic

    messages = anthropic.Anthropic().messages
    asked = {"model": CLAUDE, "messages": MESSAGES, "max_tokens": 12}
    with messages.stream(**asked) as stream:
        return [stream.get_final_text(), messages.create(**asked).content[0].text]


def anthropic_count_tokens():
    import anthropic

    return anthropic.Anthropic().messages.count_tokens(model=CLAUDE, messages=MESSAGES).input_tokens


def anthropic_tool_runner():
    import anthropic

    @anthropic.beta_tool
    def add(a: int, b: int) -> str:
        """Add two numbers."""
        return str(a + b)

    asked = {"model": CLAUDE, "messages": MESSAGES, "max_tokens": 99, "tools": [add]}
    return anthropic.Anthropic().beta.messages.tool_runner(**asked).until_done().content[0].text


def google_genai():
    from google import genai

    with genai.Client() as client:
        stream = client.models.generate_content_stream(model=GEMINI, contents=QUESTION)
        streamed = "".join(chunk.text or "" for chunk in stream)
        asked = {"model": GEMINI, "contents": QUESTION, "config": {"tools": [add]}}
        return [streamed, client.models.generate_content(**asked).text]


def langgraph():
    from langchain.agents import create_agent

    return create_agent(f"openai:{GPT}", [add]).invoke({"messages": MESSAGES})["messages"][-1].text


def instructor():
    import instructor
    import pydantic

    person = pydantic.create_model("Person", name=str)
    return (
        instructor.from_provider(f"openai/{GPT}")
        .create(response_model=person, messages=MESSAGES)
        .name
    )


def llama_index():
    import asyncio

    from llama_index.core import Document, VectorStoreIndex
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    async def ask():
        return str(await FunctionAgent(tools=[add], llm=OpenAI(model=GPT)).run(QUESTION))

    index = VectorStoreIndex.from_documents([Document(text="Two and three are five.")])
    return [asyncio.run(ask()), str(index.as_query_engine().query(QUESTION))]


def openai_agents():
    import asyncio

    from agents import Agent, Runner, function_tool

    async def ask():
        agent = Agent(name="Adder", tools=[function_tool(add)])
        streamed = Runner.run_streamed(agent, QUESTION)
        async for _ in streamed.stream_events():
            pass
        return [streamed.final_output, (await Runner.run(agent, QUESTION)).final_output]

    return asyncio.run(ask())


def pydantic_ai():
    from pydantic_ai import Agent

    return Agent(f"openai:{GPT}", tools=[add]).run_sync(QUESTION).output


def dspy():
    import dspy

    dspy.configure(lm=dspy.LM(f"openai/{GPT}"))
    return dspy.Predict("question -> answer")(question=QUESTION).answer


def inspect_ai():
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import includes

    task = Task([Sample(input=QUESTION, target="Five")], scorer=includes())
    [log] = eval(task, model=f"openai/{GPT}", display="none")
    return [log.status, log.results.scores[0].metrics["accuracy"].value]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
