"""Uses a gateway through OpenAI's and Anthropic's Python SDKs, as set by their usual variables.

Every check holds for any model, even a random one, if its publisher allows logprobs.
With the argument "thinking", it checks a model whose template opens a thought.
"""

import datetime
import enum
import sys
import uuid
from typing import Annotated, Any, Literal

import anthropic
import openai
from anthropic.types import MessageParam, ThinkingConfigParam, ToolParam
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import FunctionToolParam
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


DOG: FunctionToolParam = {
    "type": "function",
    "name": "Dog",
    "parameters": Dog.model_json_schema(),
    "strict": True,
}


def check_responses(client: openai.OpenAI) -> None:
    create = client.responses.create
    plain = create(model=MODEL, input="Hi", temperature=0, max_output_tokens=6)
    assert plain.status == "incomplete" and len(plain.output_text) > 0
    with client.responses.stream(model=MODEL, input="Hi", text_format=Pet) as stream:
        events = list(stream)
        final = stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [e.delta for e in events if e.type == "response.output_text.delta"]
    assert "".join(deltas) == final.output_text
    assert isinstance(final.output_parsed, Pet)
    count = client.responses.input_tokens.count(model=MODEL, input="Hi")
    assert plain.usage and count.input_tokens == plain.usage.input_tokens


def check_response_calls(client: openai.OpenAI) -> None:
    pets: Any = {"type": "namespace", "name": "pets", "description": "", "tools": [DOG]}
    with client.responses.stream(
        model=MODEL,
        input="Hi",
        tools=[pets],
        tool_choice="required",
        parallel_tool_calls=False,
    ) as stream:
        first = stream.get_final_response()
    (call,) = first.output
    assert call.type == "function_call" and (call.namespace, call.name) == (
        "pets",
        "Dog",
    )
    Dog.model_validate_json(call.arguments)
    result: Any = {
        "type": "function_call_output",
        "call_id": call.call_id,
        "output": "Saved.",
    }
    whole: Any = [{"role": "user", "content": "Hi"}, call.to_dict(), result]
    create = client.responses.create
    named = create(
        model=MODEL, input=[result], previous_response_id=first.id, max_output_tokens=1
    )
    sent = create(model=MODEL, input=whole, store=False, max_output_tokens=1)
    assert named.usage and sent.usage
    assert named.usage.input_tokens == sent.usage.input_tokens
    try:
        create(model=MODEL, input="Hi", previous_response_id=sent.id)
    except openai.BadRequestError as error:
        assert error.code == "previous_response_not_found"
    else:
        raise AssertionError("a response was stored against its caller's wish")
    events = create(
        model=MODEL,
        input="Hi",
        tools=[{"type": "custom", "name": "patch"}],
        tool_choice={"type": "custom", "name": "patch"},
        extra_body={"logit_bias": {str(ord('"')): 100}},
        stream=True,
    )
    (item,) = [e.item for e in events if e.type == "response.output_item.done"]
    assert item.type == "custom_tool_call" and (item.name, item.input) == ("patch", "")


ASK: list[MessageParam] = [{"role": "user", "content": "Invent a pet."}]
CAT: ToolParam = {"name": "Cat", "input_schema": Cat.model_json_schema()}
GREEDY = {"temperature": 0}


def check_messages(client: anthropic.Anthropic) -> None:
    create = client.messages.create
    plain = create(model=MODEL, messages=ASK, max_tokens=9, extra_body=GREEDY)
    (block,) = plain.content
    assert block.type == "text" and plain.stop_reason == "max_tokens"
    count = client.messages.count_tokens(model=MODEL, messages=ASK).input_tokens
    assert count == plain.usage.input_tokens + (
        plain.usage.cache_read_input_tokens or 0
    )
    with client.messages.stream(
        model=MODEL,
        messages=[*ASK, {"role": "assistant", "content": block.text[:3]}],
        max_tokens=9,
        stop_sequences=[block.text[6:]],
        extra_body=GREEDY,
    ) as stream:
        assert "".join(stream.text_stream) == block.text[3:].split(block.text[6:])[0]
        final = stream.get_final_message()
    assert (final.stop_reason, final.stop_sequence) == ("stop_sequence", block.text[6:])
    assert MODEL in [model.id for model in client.models.list()]


def check_message_errors(client: anthropic.Anthropic) -> None:
    long: list[MessageParam] = [{"role": "user", "content": "a b " * 30_000}]
    assert (
        client.messages.count_tokens(model=MODEL, messages=long).input_tokens > 30_000
    )
    for asker, model, kind, words in (
        (client, MODEL, "invalid_request_error", "prompt is too long"),
        (
            client,
            MODEL,
            "invalid_request_error",
            "This model's maximum context length is",
        ),
        (client, "claude", "not_found_error", "--alias"),
        (client.with_options(api_key="wrong"), MODEL, "authentication_error", "key"),
    ):
        try:
            messages = long if kind == "invalid_request_error" else ASK
            asker.messages.create(model=model, messages=messages, max_tokens=1)
        except anthropic.APIStatusError as error:
            body = anthropic.types.ErrorResponse.model_validate(error.body)
            assert body.error.type == kind and words in body.error.message
        else:
            raise AssertionError(f"there was no {kind}")


def check_message_calls(
    client: anthropic.Anthropic, thinking: ThinkingConfigParam
) -> None:
    with client.messages.stream(
        model=MODEL,
        messages=ASK,
        max_tokens=300,
        thinking=thinking,
        tools=[CAT],
        tool_choice={"type": "tool", "name": "Cat"},
    ) as stream:
        reply = stream.get_final_message()
    *thoughts, call = reply.content
    assert [b.type for b in thoughts] == ["thinking"] * (thinking["type"] == "enabled")
    assert call.type == "tool_use" and reply.stop_reason == "tool_use"
    Cat.model_validate(call.input)
    client.messages.create(
        model=MODEL,
        max_tokens=1,
        messages=[
            *ASK,
            {"role": "assistant", "content": reply.content},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": call.id}],
            },
        ],
    )


def check_reasoning(client: openai.OpenAI) -> None:
    with client.responses.stream(
        model=MODEL,
        input="Hi",
        text_format=Cat,
        reasoning={"effort": "low"},
        extra_body={"thinking_token_budget": 8},
    ) as stream:
        deltas = [
            e.delta for e in stream if e.type == "response.reasoning_summary_text.delta"
        ]
        final = stream.get_final_response()
    thought = final.output[0]
    assert thought.type == "reasoning" and thought.summary[0].text == "".join(deltas)
    assert isinstance(final.output_parsed, Cat)
    assert final.usage and final.usage.output_tokens_details.reasoning_tokens >= 8


def main() -> None:
    # Strict validation has each SDK check every reply against its own types.
    with (
        openai.OpenAI(max_retries=0, _strict_response_validation=True) as sdk,
        anthropic.Anthropic(max_retries=0, _strict_response_validation=True) as other,
    ):
        check_message_calls(other, {"type": "disabled"})
        if sys.argv[1:] == ["thinking"]:
            check_message_calls(other, {"type": "enabled", "budget_tokens": 8})
            check_reasoning(sdk)
            return
        check_messages(other)
        check_message_errors(other)
        for check in (
            check_names,
            check_text,
            check_schema,
            check_tools,
            check_required_call,
            check_logprobs,
            check_key,
            check_refusal,
            check_responses,
            check_response_calls,
        ):
            check(sdk)


if __name__ == "__main__":
    main()
