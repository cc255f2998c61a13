"""What is particular to Anthropic's Messages API, and to Claude Code."""

import itertools

import anthropic
import api_clients as apis
import pytest
from api_clients import GREET, Chat, Messages, chat_tokens

HI = {"role": "user", "content": "Hi"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(scope="module", params=apis.DIALECTS)
def server(request, tmp_path_factory, shared_data, synod):
    with apis.serve(synod, tmp_path_factory, shared_data, request.param) as running:
        yield running


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


def test_the_order_and_shape_of_events(server):
    events = list(Messages(server).ask("forecast").events())

    def label(event):
        inner = event.get("content_block") or event.get("delta") or {}
        return event.get("index"), inner.get("type", event["type"])

    stop = "content_block_stop"
    assert [key for key, _ in itertools.groupby(map(label, events))] == [
        (None, "message_start"),
        *[(0, name) for name in ("thinking", "thinking_delta", "signature_delta", stop)],
        *[(1, name) for name in ("text", "text_delta", stop)],
        *[(i, name) for i in (2, 3) for name in ("tool_use", "input_json_delta", stop)],
        (None, "message_delta"),
        (None, "message_stop"),
    ]
    assert [e["content_block"]["input"] for e in events if label(e)[1] == "tool_use"] == [{}, {}]


def test_the_billing_line_does_not_reach_the_model(server):
    rules = "Be brief. " * 100
    expected = chat_tokens(server, [{"role": "system", "content": rules + "\n\nBe kind."}, HI])
    billing = "x-anthropic-billing-header: cc_version=2.1.0.a1f; cch=0b7e2;"
    for system in [
        [text(billing), text(rules), text("Be kind.")],
        f"{billing}\n{rules}\n\nBe kind.",
    ]:
        reply = Messages(server, tools=False).ask("Hi").reply(system=system)
        assert expected - 64 < reply.cached_tokens < reply.prompt_tokens == expected


def test_blocks_become_the_conversation_that_chat_would_send(server):
    def result(id_, content, **more):
        return {"type": "tool_result", "tool_use_id": id_, "content": content} | more

    document = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Dry."}}
    reference = {"type": "tool_reference", "tool_name": "write"}
    calls = [{"type": "tool_use", "id": id_, "name": "clock", "input": {}} for id_ in "abc"]
    thoughts = [
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "thinking", "thinking": "Ask three times.", "signature": "anything"},
    ]
    results = [
        result("a", [text("Noon."), reference, IMAGE]),
        result("b", "No clock.", is_error=True),
        {"type": "tool_result", "tool_use_id": "c"},
    ]
    sent = [
        {"role": "user", "content": [document, text("Hi"), IMAGE]},
        {"role": "assistant", "content": [*thoughts, text("Wait."), *calls]},
        {"role": "user", "content": [*results, text("Go on.")]},
        {"role": "system", "content": "Mind the time."},
    ]
    function = {"name": "clock", "arguments": "{}"}
    noon = {"type": "text", "text": "Noon.\n\nThe tool write is available."}
    meant = [
        {"role": "user", "content": [{"type": "text", "text": "Notes\n\nDry.\n\nHi"}, CHAT_IMAGE]},
        {
            "role": "assistant",
            "reasoning_content": "Ask three times.",
            "content": "Wait.",
            "tool_calls": [{"id": id_, "type": "function", "function": function} for id_ in "abc"],
        },
        {"role": "tool", "tool_call_id": "a", "content": [noon, CHAT_IMAGE]},
        {"role": "tool", "tool_call_id": "b", "content": "The call failed.\n\nNo clock."},
        {"role": "tool", "tool_call_id": "c", "content": ""},
        {"role": "user", "content": "Go on."},
        {"role": "system", "content": "Mind the time."},
    ]
    client = Messages(server)
    client.settings["tools"].insert(0, {"type": "web_search_20250305", "name": "web_search"})
    expected = chat_tokens(server, meant, Chat(server).settings["tools"])
    assert client.count(messages=sent) == client.reply(messages=sent).prompt_tokens == expected


def test_blocks_that_the_model_cannot_use_become_notes(server):
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "JVBE" * 50_000}
    client = Messages(server)
    bare = client.count(messages=[HI])
    for block in [{"type": "document", "source": pdf}, {"type": "novelty", "text": 7}, IMAGE]:
        reply = client.reply(messages=[{"role": "user", "content": [text("Hi"), block]}])
        reply.says(GREET)
        assert bare < reply.prompt_tokens < bare + 50


def test_claude_codes_settings(server):
    settings = {
        "thinking": {"type": "adaptive"},
        "metadata": {"user_id": "someone"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    client = Messages(server).ask("Hi")
    message = client.package.beta.messages.create(**client.request(settings))
    assert [block.type for block in message.content] == ["thinking", "text"]


def test_a_thinking_budget(server):
    reply = Messages(server).ask("Hi").reply(thinking={"type": "enabled", "budget_tokens": 1})
    assert (reply.reasoning, reply.text) == ("A greeting", GREET.text)


def test_the_stop_sequence_is_named(server):
    client = Messages(server).ask("Hi")
    options = {"stop_sequences": ["never", "世界"]}
    assert client.whole(**options)["stop_sequence"] == "世界"
    assert [*client.events(**options)][-2]["delta"]["stop_sequence"] == "世界"


def test_a_last_message_of_the_assistant_is_continued(server):
    messages = [HI, {"role": "assistant", "content": "Well,"}]
    prompt = apis.render(server, {"messages": messages, "continue_final_message": True})
    assert prompt.endswith("Well,")
    size = len(apis.tokenize(server, prompt))
    assert Messages(server, tools=False).count(messages=messages) == size


def test_errors_of_the_transport_have_this_apis_shape(server):
    package = Messages(server).package
    with pytest.raises(anthropic.NotFoundError) as missing:
        package.messages.batches.list()
    with pytest.raises(anthropic.BadRequestError) as broken:
        package.post("/v1/messages", cast_to=object, content=b'{"messages": [')
    for raised, kind in [(missing, "not_found_error"), (broken, "invalid_request_error")]:
        body = apis.valid(anthropic.types.ErrorResponse, raised.value.body, set())
        assert body["error"]["type"] == kind
