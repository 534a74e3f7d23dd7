"""The official clients of OpenAI, Anthropic and Gemini. Each command makes one request."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import anthropic
import openai
from google import genai
from google.genai import errors, types

from lines import commands, report

QUESTION = "What is the capital of France?"


@dataclass
class Ask:
    url: str
    key: str
    model: str
    stream: bool


def chat(ask: Ask) -> Iterator[str]:
    create = openai.OpenAI(base_url=ask.url, api_key=ask.key).chat.completions.create
    turn: openai.types.chat.ChatCompletionUserMessageParam = {"role": "user", "content": QUESTION}
    if ask.stream:
        for chunk in create(model=ask.model, messages=[turn], temperature=0, stream=True):
            yield chunk.choices[0].delta.content or ""
    else:
        yield create(model=ask.model, messages=[turn], temperature=0).choices[0].message.content or ""


def responses(ask: Ask) -> Iterator[str]:
    create = openai.OpenAI(base_url=ask.url, api_key=ask.key).responses.create
    if ask.stream:
        for event in create(model=ask.model, input=QUESTION, temperature=0, stream=True):
            if event.type == "response.output_text.delta":
                yield event.delta
    else:
        yield create(model=ask.model, input=QUESTION, temperature=0).output_text


def messages(ask: Ask) -> Iterator[str]:
    client = anthropic.Anthropic(base_url=ask.url, api_key=ask.key)
    turn: anthropic.types.MessageParam = {"role": "user", "content": QUESTION}
    if ask.stream:
        with client.messages.stream(model=ask.model, messages=[turn], max_tokens=32) as stream:
            yield from stream.text_stream
    else:
        answer = client.messages.create(model=ask.model, messages=[turn], max_tokens=32)
        yield from (block.text for block in answer.content if block.type == "text")


def gemini(ask: Ask) -> Iterator[str]:
    with genai.Client(api_key=ask.key, http_options=types.HttpOptions(base_url=ask.url)) as client:
        if ask.stream:
            for chunk in client.models.generate_content_stream(model=ask.model, contents=QUESTION):
                yield chunk.text or ""
        else:
            yield client.models.generate_content(model=ask.model, contents=QUESTION).text or ""


APIS: dict[str, Callable[[Ask], Iterator[str]]] = {
    api.__name__: api for api in (chat, responses, messages, gemini)
}

for command in commands():
    api = APIS[command.pop("api")]
    try:
        report(pieces=[piece for piece in api(Ask(**command)) if piece])
    except (openai.APIError, anthropic.APIError, errors.APIError) as error:
        report(error=f"{type(error).__name__}: {error}")
