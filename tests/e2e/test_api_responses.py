"""What is particular to the Responses API, and to Codex."""

import json

import api_clients as apis
import openai
import pytest
from api_clients import CODEX, GREET, PATCH, Chat, Responses, chat_tokens

HI = {"role": "user", "content": "Hi"}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}


@pytest.fixture(scope="module", params=apis.DIALECTS)
def server(request, tmp_path_factory, shared_data, synod):
    with apis.serve(synod, tmp_path_factory, shared_data, request.param) as running:
        yield running


def codex(server, space="mcp__sky"):
    client = Responses(server)
    weather = client.tool("weather", apis.WEATHER)
    client.settings |= {
        "instructions": "You are an agent.",
        "store": False,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread-1",
        "tools": [
            weather,
            {"type": "web_search"},
            {"type": "image_generation", "output_format": "png"},
            {"type": "namespace", "name": space, "description": "The sky.", "tools": [weather]},
            {"type": "custom", "name": "apply_patch", "description": "Edit.", "format": GRAMMAR},
        ],
    }
    return client


@pytest.mark.parametrize("space", ["mcp__sky", "mcp__sky__"])
def test_namespaces_and_custom_tools(server, space):
    client = codex(server, space).ask("patchwork")
    events = list(client.events())
    client.check_stream(events)
    assert events[-1]["type"] == "response.completed"
    for response in (events[-1]["response"], client.whole()):
        reasoning, call, custom = response["output"]
        assert reasoning["summary"] == [{"type": "summary_text", "text": CODEX.reasoning}]
        assert (call["namespace"], call["name"]) == (space, "weather")
        assert json.loads(call["arguments"]) == {"city": "Oslo"}
        assert (custom["type"], custom["name"]) == ("custom_tool_call", "apply_patch")
        assert custom["input"] == PATCH
    summary = [e["delta"] for e in events if e["type"] == "response.reasoning_summary_text.delta"]
    assert "".join(summary) == CODEX.reasoning

    before = client.count()
    # Another city, or the server would know the turn and count the tokens that it sampled.
    texts = ['{ "city"  :"\\u0042ergen"}', json.dumps({"input": PATCH}, ensure_ascii=False)]
    client.history += [
        reasoning,
        call | {"arguments": texts[0]},
        custom,
        {"type": "function_call_output", "call_id": call["call_id"], "output": "Snow."},
        {
            "type": "custom_tool_call_output",
            "call_id": custom["call_id"],
            "output": [{"type": "input_text", "text": "Applied."}],
        },
    ]
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": text}}
        for (name, _), text in zip(CODEX.calls, texts, strict=True)
    ]
    turn = [
        {"role": "assistant", "reasoning_content": CODEX.reasoning, "tool_calls": calls},
        {"role": "tool", "tool_call_id": calls[0]["id"], "content": "Snow."},
        {"role": "tool", "tool_call_id": calls[1]["id"], "content": "Applied."},
    ]
    tools = Chat(server).settings["tools"]
    growth = chat_tokens(server, [HI, *turn], tools) - chat_tokens(server, [HI], tools)
    assert client.count() - before == growth


def test_reasoning_returns_from_whichever_form_a_client_keeps(server):
    client = codex(server).ask("patchwork")
    item, call, _ = client.whole()["output"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Snow."}

    def count(**kept):
        reasoning = {"type": "reasoning", "summary": [], "content": None} | kept
        return client.count(input=[HI, reasoning, call, result])

    counts = {count(**{key: item[key]}) for key in ("content", "encrypted_content", "summary")}
    assert counts == {count(**item)}
    assert count() == count(encrypted_content="gAAAA-from-another-server") < count(**item)


def test_input_in_any_form(server):
    client = Responses(server, tools=False)
    client.reply(input="Hi").says(GREET)
    assert client.count(input="Hi") == chat_tokens(server, [HI])

    url = "data:image/png;base64,AAAA"
    texts = [{"type": "input_text", "text": text} for text in ("One.", "Two.")]
    items = [
        {"type": "message", "role": "developer", "content": texts},
        {"role": "user", "content": [texts[0], {"type": "input_image", "image_url": url}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Three."}]},
        HI,
    ]
    image = {"type": "image_url", "image_url": {"url": url}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": "One.\n\nTwo."},
        {"role": "user", "content": [{"type": "text", "text": "One."}, image]},
        {"role": "assistant", "content": "Three."},
        HI,
    ]
    assert client.count(instructions="Be brief.", input=items) == chat_tokens(server, messages)


def test_history_is_never_refused(server):
    items = [
        {"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"id": "rs_1"},
        {"type": "function_call", "call_id": "a", "name": "gone", "arguments": '{"cut": "of'},
        {"type": "function_call_output", "call_id": "a", "output": "inscribed"},
        {"type": "function_call_output", "call_id": "never-made", "output": []},
        {"type": "compaction", "encrypted_content": "gAAAA"},
    ]
    Responses(server).reply(input=items).says(apis.DONE)


def test_a_choice_among_namespaced_and_allowed_tools(server):
    client = Responses(server).ask("Hi")
    clock = client.tool("clock", apis.SCHEMAS["clock"])
    space = {"type": "namespace", "name": "time", "description": "", "tools": [clock]}
    named = {"type": "function", "name": "clock", "namespace": "time"}
    choice = {"type": "allowed_tools", "mode": "required", "tools": [named]}
    call = client.whole(tools=[clock, space], tool_choice=choice)["output"][-1]
    assert (call["namespace"], call["name"], json.loads(call["arguments"])) == ("time", "clock", {})


def test_logprobs(server):
    options = {"include": ["message.output_text.logprobs"], "top_logprobs": 1}
    events = list(Responses(server).ask("Hi").events(**options))
    tokens = events[-1]["response"]["output"][-1]["content"][0]["logprobs"]
    assert "".join(token["token"] for token in tokens) == GREET.text


def test_codex_gets_an_overflow_as_a_failed_response(server):
    client = codex(server).ask(" the" * 5000)
    headers = {"originator": "codex_cli_rs"}
    *_, last = client.route.create(**client.request({}), stream=True, extra_headers=headers)
    assert (last.type, last.response.error.code) == ("response.failed", "context_length_exceeded")
    assert str(client.count()) in last.response.error.message


@pytest.mark.parametrize(
    "options", [{"previous_response_id": "resp_1"}, {"conversation": "c"}, {"background": True}]
)
def test_stored_state_is_refused(server, options):
    with pytest.raises(openai.BadRequestError, match="stores no") as raised:
        Responses(server).ask("Hi").reply(**options)
    assert [raised.value.param] == list(options)
