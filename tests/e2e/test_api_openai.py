"""What is particular to OpenAI's chat completions and completions."""

import json

import api_clients as apis
import openai
import pytest
from api_clients import GREET, LOOK, MARKUP, RECORD, Chat
from openai.types import Completion

# The package says so of the completions API.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

HI = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module", params=apis.DIALECTS)
def server(request, tmp_path_factory, shared_data, synod):
    with apis.serve(synod, tmp_path_factory, shared_data, request.param) as running:
        running.dialect = request.param
        yield running


def loop_with(arguments="{}", **assistant):
    call = {"id": "x/1", "type": "function", "function": {"name": "clock", "arguments": arguments}}
    return [
        HI,
        {"role": "assistant", "content": None, "tool_calls": [call]} | assistant,
        {"role": "tool", "tool_call_id": "x/1", "content": "It is inscribed."},
    ]


def test_the_order_and_shape_of_chunks(server):
    client = Chat(server).ask("forecast")
    *chunks, last, usage, done = client.events(stream_options={"include_usage": True})
    assert (done, usage["choices"]) == ("[DONE]", [])
    assert len({chunk["id"] for chunk in [*chunks, last, usage]}) == 1
    assert last["choices"][0]["finish_reason"] == "tool_calls"
    assert all(chunk["choices"][0]["finish_reason"] is None for chunk in chunks)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    order = ["role", "reasoning_content", "content", "tool_calls"]
    kinds = [next(iter(delta)) for delta in deltas]
    assert kinds == sorted(kinds, key=order.index)
    assert set(kinds) == set(order)
    for index in range(len(LOOK.calls)):
        calls = [c for delta in deltas for c in delta.get("tool_calls", []) if c["index"] == index]
        assert list(calls[0]) == ["index", "id", "type", "function"]
        assert calls[0]["function"]["name"] == "weather"
        assert {(*call, *call["function"]) for call in calls[1:]} <= {
            ("index", "function", "arguments")
        }

    timings, counts = last["timings"], usage["usage"]
    assert timings["prompt_n"] + timings["cache_n"] == counts["prompt_tokens"]
    assert timings["predicted_n"] == counts["completion_tokens"]
    assert 0 < counts["completion_tokens_details"]["reasoning_tokens"] < timings["predicted_n"]
    assert not any("usage" in chunk for chunk in [*client.events()][:-1])


def test_the_packages_own_stream_and_parser(server):
    client = Chat(server).ask("forecast")
    tool = client.tool("weather", apis.WEATHER)
    tool["function"]["strict"] = True
    with client.route.stream(**client.request({"tools": [tool]})) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
    assert [(c.function.name, c.function.parsed_arguments) for c in calls] == LOOK.calls


def test_progress(server):
    client = Chat(server).ask(" the" * 3000)
    *chunks, _ = client.events(extra_body={"return_progress": True, "cache_prompt": False})
    reports = [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]
    done = [report["processed"] for report in reports]
    assert done == sorted(done)
    assert done[-1] == reports[-1]["total"] == chunks[-1]["timings"]["prompt_n"]


def test_routes_without_v1(server):
    client = Chat(server).ask("Hi")
    client.package = client.package.with_options(base_url=server.url)
    client.reply().says(GREET)
    assert client.package.completions.create(model="", prompt="a", max_tokens=1).choices
    assert "content" in server.post("/completions", {"prompt": "a", "n_predict": 1}).json()


@pytest.mark.parametrize(
    "past",
    [
        {"reasoning_content": "Look at the clock."},
        {"reasoning": "Look at the clock.", "reasoning_content": ""},
        {"reasoning_details": [{"text": "Look at "}, {"data": "x"}, {"text": "the clock."}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "Look at the clock."}]},
        {"content": "<think>Look at the clock.</think>"},
    ],
)
def test_past_reasoning(server, past):
    prompt = apis.render(server, Chat(server).request({"messages": loop_with(**past)}))
    assert "<think>Look at the clock.</think>" in prompt.replace("\n", "")
    assert "x/1" not in prompt
    assert prompt.count("functions.clock:0") == (2 if server.dialect == "kimi" else 0)


@pytest.mark.parametrize("arguments", ["", '{"cut": "of', "[1]", None])
def test_broken_past_arguments(server, arguments):
    Chat(server).reply(messages=loop_with(arguments)).says(apis.DONE)


def test_content_in_any_form_and_place(server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "First."}, image]},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "Second."}]},
        {"role": "developer", "content": "Third."},
        {"role": "system", "content": [{"type": "text", "text": "Fourth."}]},
        HI,
    ]
    prompt = apis.render(server, {"messages": messages})
    places = [prompt.index(word) for word in ("First.", "Second.", "Third.", "Fourth.")]
    assert places == sorted(places)
    Chat(server).reply(messages=messages).says(GREET)


@pytest.mark.parametrize(
    "off",
    [
        {"chat_template_kwargs": {"thinking": False}, "reasoning_effort": "high"},
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"enable_thinking": False},
        {"thinking": {"type": "disabled"}},
        {"reasoning": {"enabled": False}},
    ],
)
def test_each_way_to_turn_thinking_off(server, off):
    reply = Chat(server).ask("Hi").reply(extra_body=off)
    assert (reply.reasoning, reply.text) == ("", GREET.text)


def test_tools_that_are_empty_or_bare_or_allowed(server):
    Chat(server).ask("xmltools").reply(True, tools=[]).says(MARKUP)
    bare = {"type": "function", "function": {"name": "clock"}}
    assert Chat(server).ask("Hi").reply(tools=[bare], **Chat.must_call).calls == [("clock", {})]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [bare]}}
    assert Chat(server).ask("Hi").reply(tool_choice=allowed).calls == [("clock", {})]


def test_json_object(server):
    options = {"response_format": {"type": "json_object"}}
    Chat(server, tools=False).ask("jsonify").reply(**options).says(RECORD)
    assert isinstance(json.loads(Chat(server, tools=False).ask("Hi").reply(**options).text), dict)


def test_logprobs(server):
    client = Chat(server).ask("Hi")
    options = {"logprobs": True, "top_logprobs": 2}
    tokens = client.whole(**options)["choices"][0]["logprobs"]["content"]
    assert b"".join(bytes(token["bytes"]) for token in tokens).decode().endswith(GREET.text)
    for token in tokens:
        best, rival = token["top_logprobs"]
        assert best["token"] == token["token"]
        assert rival["logprob"] < -10 < -0.01 < token["logprob"] <= 0
    parts = [chunk["choices"][0]["logprobs"] for chunk in [*client.events(**options)][:-1]]
    streamed = [token["token"] for part in parts if part for token in part["content"]]
    assert streamed == [token["token"] for token in tokens]


def test_choices_differ_and_a_seed_repeats_them(server):
    client = Chat(server, tools=False).ask("Hi")
    options = {"n": 3, "seed": 5, "temperature": 1000, "top_p": 1, "max_tokens": 6}
    options["extra_body"] = {"top_k": 0, "min_p": 0}
    first, again = client.whole(**options), client.whole(**options)
    assert first["choices"] == again["choices"]
    assert [choice["index"] for choice in first["choices"]] == [0, 1, 2]
    assert len({json.dumps(choice["message"]) for choice in first["choices"]}) == 3
    assert first["usage"]["completion_tokens"] == 18
    assert first["usage"]["prompt_tokens"] == apis.chat_tokens(server, [HI])


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        ({"tool_choice": "always"}, "tool_choice"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"n": 0}, "n"),
    ],
)
def test_refusals(server, options, field):
    with pytest.raises(openai.BadRequestError) as raised:
        Chat(server).ask("Hi").reply(**options)
    assert raised.value.param == field


@pytest.fixture
def complete(server):
    create = Chat(server).package.completions.create
    return lambda prompt, **options: create(model="", prompt=prompt, **options)


def test_completions(server, complete):
    prompts = [apis.render(server, {"messages": [HI | {"content": c}]}) for c in ("Hi", "jsonify")]
    whole = complete(prompts, logprobs=1)
    apis.valid(Completion, whole.to_dict())
    for choice, turn in zip(whole.choices, [GREET, RECORD], strict=True):
        assert choice.text.replace("\n", "") == f"{turn.reasoning}</think>{turn.text}"
        assert choice.finish_reason == "stop"
        for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
            assert choice.text.startswith(token, offset)

    *chunks, usage = complete(prompts, stream=True, stream_options={"include_usage": True})
    for choice in whole.choices:
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(part.text for part in parts) == choice.text
        assert [part.finish_reason for part in parts if part.finish_reason] == ["stop"]
    assert usage.usage.total_tokens == whole.usage.total_tokens

    [choice] = complete(prompts[0], stop=" will", echo=True).choices
    assert (choice.text, choice.finish_reason) == (prompts[0] + "A greeting", "stop")
    ids = apis.tokenize(server, prompts[0])
    cut = complete(ids, max_tokens=1)
    assert (cut.choices[0].text, cut.choices[0].finish_reason) == ("A greeting", "length")
    assert cut.usage.prompt_tokens == len(ids)


@pytest.mark.parametrize(
    ("prompt", "options", "field"),
    [
        ("a", {"suffix": "b"}, "suffix"),
        ("a", {"echo": True, "logprobs": 1}, "echo"),
        ([1], {"echo": True}, "echo"),
        (["a"] * 65, {"n": 2}, "prompt"),
        (None, {}, "prompt"),
    ],
)
def test_refusals_of_completions(complete, prompt, options, field):
    with pytest.raises(openai.BadRequestError) as raised:
        complete(prompt, **options)
    assert raised.value.param == field
