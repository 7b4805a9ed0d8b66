"""Uses a gateway through OpenAI's Python SDK, as set by OPENAI_BASE_URL and OPENAI_API_KEY.

Every check holds for any model, even a random one, if its publisher allows logprobs.
"""

import datetime
import enum
import uuid
from typing import Annotated, Literal

import openai
from openai.types.chat import ChatCompletionMessageParam
from pydantic import BaseModel, Field

MODEL = "gpt-4o"  # The server needs --alias gpt-4o.
HELLO: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Invent a pet."}]


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "größer"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: float = Field(gt=0.5, lt=80)


class Pet(BaseModel):
    name: str = Field(min_length=1, max_length=12)
    tag: str = Field(pattern=r"^[A-Z]{2}\d{3}$")
    size: Size = Field(description="Its size")
    animal: Annotated[Cat | Dog, Field(discriminator="kind")]
    seen: datetime.datetime | None
    chip: uuid.UUID
    place: tuple[bool, Size]
    meals: list[Size] = Field(max_length=2)


def check_names(client: openai.OpenAI) -> None:
    names = [model.id for model in client.models.list()]
    assert client.models.retrieve("any").id == names[0]
    assert client.models.retrieve(MODEL).id == MODEL and MODEL in names
    try:
        client.chat.completions.create(model="gpt-4", messages=HELLO)
    except openai.NotFoundError as error:
        assert error.code == "model_not_found" and names[0] in error.message
    else:
        raise AssertionError("an unknown name was answered")


def check_text(client: openai.OpenAI) -> None:
    plain = client.chat.completions.create(
        model=MODEL, messages=HELLO, temperature=0, max_tokens=6
    )
    chunks = list(
        client.chat.completions.create(
            model=MODEL,
            messages=HELLO,
            temperature=0,
            max_tokens=6,
            stream=True,
            stream_options={"include_usage": True},
        )
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1])
    assert plain.usage and chunks[-1].usage and not chunks[-1].choices
    assert plain.usage.prompt_tokens == chunks[-1].usage.prompt_tokens
    text = client.completions.create(model=MODEL, prompt=["A", "B"], echo=True)
    assert [choice.text[0] for choice in text.choices] == ["A", "B"]


def check_schema(client: openai.OpenAI) -> None:
    for seed in range(3):
        reply = client.chat.completions.parse(
            model=MODEL, messages=HELLO, response_format=Pet, seed=seed
        )
        assert isinstance(reply.choices[0].message.parsed, Pet)


def check_tools(client: openai.OpenAI) -> None:
    with client.chat.completions.stream(
        model=MODEL,
        messages=HELLO,
        tools=[openai.pydantic_function_tool(Cat), openai.pydantic_function_tool(Dog)],
        tool_choice={"type": "function", "function": {"name": "Dog"}},
    ) as stream:
        choice = stream.get_final_completion().choices[0]
    assert choice.finish_reason == "tool_calls" and choice.message.tool_calls
    call = choice.message.tool_calls[0]
    assert isinstance(call.function.parsed_arguments, Dog)
    messages = [
        *HELLO,
        choice.message.model_dump(),
        {"role": "tool", "tool_call_id": call.id, "content": "Saved."},
    ]
    client.chat.completions.create(model=MODEL, messages=messages, max_tokens=2)  # type: ignore[arg-type]


def check_required_call(client: openai.OpenAI) -> None:
    reply = client.chat.completions.parse(
        model=MODEL,
        messages=HELLO,
        tools=[openai.pydantic_function_tool(Cat)],
        tool_choice="required",
        parallel_tool_calls=False,
    )
    message = reply.choices[0].message
    assert reply.choices[0].finish_reason == "tool_calls" and not message.content
    (call,) = message.tool_calls or []
    assert call.id and isinstance(call.function.parsed_arguments, Cat)


def check_logprobs(client: openai.OpenAI) -> None:
    chat = client.chat.completions.create(
        model=MODEL, messages=HELLO, max_tokens=1, logprobs=True, top_logprobs=20
    ).choices[0]
    assert chat.logprobs and chat.logprobs.content
    assert len(chat.logprobs.content[0].top_logprobs) == 20
    text = client.completions.create(model=MODEL, prompt="A", logprobs=1).choices[0]
    assert text.logprobs and text.logprobs.tokens


def check_key(client: openai.OpenAI) -> None:
    try:
        client.with_options(api_key="wrong").models.list()
    except openai.AuthenticationError as error:
        assert error.code == "invalid_api_key"
    else:
        raise AssertionError("a wrong key was taken")


def check_refusal(client: openai.OpenAI) -> None:
    try:
        client.chat.completions.create(
            model=MODEL, messages=HELLO, stream=True, web_search_options={}
        )
    except openai.BadRequestError as error:
        assert error.param == "web_search_options"
    else:
        raise AssertionError("an option was ignored")


if __name__ == "__main__":
    # Strict validation has the SDK check every reply against its own types.
    with openai.OpenAI(max_retries=0, _strict_response_validation=True) as sdk:
        for check in (
            check_names,
            check_text,
            check_schema,
            check_tools,
            check_required_call,
            check_logprobs,
            check_key,
            check_refusal,
        ):
            check(sdk)
