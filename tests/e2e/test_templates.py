"""Chat templates through `synod debug render --no-dialect`, byte for byte against transformers."""

import copy
import json
from pathlib import Path

import pytest
from template_conversations import CONVERSATIONS, NOW, TOOLS, call, say

HELLO = {"messages": CONVERSATIONS["one turn"]}

SNIPPET_VARIABLES = {
    "text": "héllo 中l😀",
    "nums": [3, 1, 4, 1, 5],
    "reals": [1.0, -2.5, 1e21, 1e-7, 123456789.125, 5e-324, 1.7976931348623157e308],
    "wide": 2**64 - 1,
    "nothing": None,
    "obj": {"b": 2, "a": 1},
    "schema": {"items": "key", "update": "key"},
    "pairs": [["b", 2], ["c", 1], ["a", 2]],
    "people": [
        {"name": "Cy", "age": 30, "tags": ["z", "p"], "pet": "cat"},
        {"name": "bo", "age": 25, "tags": ["x", "q"]},
        {"name": "Al", "age": 30, "tags": ["y", "r"]},
    ],
}


def read_snippets():
    lines = Path(__file__).with_name("template_snippets.txt").read_text("utf-8").split("\n")
    return [
        pytest.param(line.translate(str.maketrans("¶␍⇥", "\n\r\t")), id=f"line{number}")
        for number, line in enumerate(lines, 1)
        if line and not line.startswith("# ")
    ]


def write_folder(folder, files):
    """A folder of tokenizer files. A value that is not a string is saved as JSON."""
    from tokenizers import Tokenizer, models

    folder.mkdir(exist_ok=True)
    Tokenizer(models.WordLevel({"?": 0}, "?")).save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_text(text, "utf-8")
    return folder


def load_oracle(folder):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder)


def expected(oracle, request, template=None):
    """transformers' prompt, or the exception that it raises."""
    messages = copy.deepcopy(request["messages"])
    for message in messages:
        for tool_call in message.get("tool_calls") or []:
            tool_call["function"]["arguments"] = json.loads(tool_call["function"]["arguments"])
    try:
        return oracle.apply_chat_template(
            messages,
            tools=request.get("tools"),
            chat_template=template,
            add_generation_prompt=request.get("add_generation_prompt", True),
            tokenize=False,
            **request.get("chat_template_kwargs", {}),
        )
    except Exception as error:  # a template can raise any of Python's errors
        return error


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = {"bos_token": "<s>", "eos_token": "</s>"}
    return write_folder(tmp_path_factory.mktemp("model"), {"tokenizer_config.json": config})


@pytest.fixture(scope="module")
def oracle(model):
    return load_oracle(model)


@pytest.fixture
def render(synod, tmp_path):
    def run(model, request, template=None, status=0):
        file = tmp_path / "request.json"
        file.write_text(json.dumps(request))
        override = ["--chat-template-file", template] if template else []
        arguments = [model, "--no-dialect", "--request", file, *override]
        return synod("debug", "render", *arguments, status=status)

    return run


@pytest.fixture
def templates(shared_data):
    paths = sorted((shared_data / "templates").glob("*.jinja"))
    assert len(paths) >= 18
    return paths


def assert_same(result, oracle, request, template):
    """Returns whether there was a prompt."""
    source = template.read_bytes().decode()
    want = expected(oracle, request, source)
    if isinstance(want, Exception):
        # Synod's one addition: it tries again with empty text for null content.
        messages = [
            {**message, "content": ""} if message["content"] is None else message
            for message in request["messages"]
        ]
        want = expected(oracle, {**request, "messages": messages}, source)
    if isinstance(want, Exception):
        assert result.returncode == 1, f"{template.name}: transformers says {want!r}"
        assert f"{template}: line " in result.stderr
        if type(want).__name__ == "TemplateError":  # from raise_exception
            assert str(want) in result.stderr
        return False
    assert result.returncode == 0, result.stderr
    assert result.stdout == want, template.name
    return True


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["plain", "tools"])
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_real_templates(render, model, oracle, templates, name, tools):
    request = {"messages": CONVERSATIONS[name], "tools": tools}
    rendered = [
        assert_same(render(model, request, template, None), oracle, request, template)
        for template in templates
    ]
    assert sum(rendered) >= len(templates) / 2


@pytest.mark.parametrize(
    "options",
    [
        {"add_generation_prompt": False},
        {"chat_template_kwargs": {"thinking": False, "enable_thinking": False}},
        {"chat_template_kwargs": {"thinking": True, "builtin_tools": ["browser", "python"]}},
    ],
    ids=["no generation prompt", "thinking off", "thinking on"],
)
def test_real_templates_with_options(render, model, oracle, templates, options):
    request = {"messages": CONVERSATIONS["reasoning"], "tools": TOOLS, **options}
    for template in templates:
        assert assert_same(render(model, request, template), oracle, request, template)


def test_a_long_agent_conversation_is_within_the_bounds(render, model, oracle, templates):
    messages = [say("user", "Fix it.")]
    for turn in range(1000):
        find = call(f"{turn:09}", "find_order", {"id": turn})
        messages.append(say("assistant", "", tool_calls=[find], reasoning_content="Next."))
        messages.append(say("tool", "é line\n" * 260, tool_call_id=find["id"]))
    request = {"messages": messages, "tools": TOOLS}
    for template in templates:
        if ".append(" in template.read_text("utf-8"):  # the sandbox refuses its tool calls
            continue
        result = render(model, request, template)
        assert len(result.stdout.encode()) > 2_000_000
        if template.stem in ("Kimi-K2.5", "MiniMax-M2"):
            assert_same(result, oracle, request, template)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("snippet", read_snippets())
def test_language(render, model, oracle, tmp_path, snippet):
    template = tmp_path / "snippet.jinja"
    template.write_bytes(snippet.removeprefix("! ").encode())
    request = {**HELLO, "chat_template_kwargs": SNIPPET_VARIABLES}
    rendered = assert_same(render(model, request, template, None), oracle, request, template)
    assert rendered != snippet.startswith("! ")


def test_messages_keep_their_key_order_and_unknown_fields(render, model, oracle, tmp_path):
    template = tmp_path / "dump.jinja"
    template.write_text("{{ messages | tojson }}")
    odd_call = {"function": {"arguments": '{"b": 1, "a": 2}', "x": 1, "name": "f"}, "index": 0}
    messages = [
        {"extra": {"k": None}, "content": [{"text": "a", "y": 1, "type": "text"}], "role": "user"},
        {"tool_calls": [odd_call, NOW], "reasoning": "r", "role": "assistant", "content": None},
        {"role": "assistant", "content": "", "tool_calls": [], "thinking": "t", "refusal": None},
        {"role": "assistant", "content": "", "reasoning_content": "a", "thinking": "b"},
    ]
    request = {"messages": messages}
    assert assert_same(render(model, request, template), oracle, request, template)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_saved_on_windows(render, model, oracle, shared_data, tmp_path, encoding):
    source = (shared_data / "templates" / "MiniMax-M2.jinja").read_text("utf-8")
    template = tmp_path / "mon modèle.jinja"
    template.write_text(source + "\n", encoding, newline="\r\n")
    request = {"messages": CONVERSATIONS["one call"], "tools": TOOLS}
    assert render(model, request, template).stdout == expected(oracle, request, source)


TOKENS = "{{ bos_token }}|{{ eos_token }}|{{ image_token }}|{{ pad_token }}|{{ add_bos_token }}"
NAMED = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
FOLDERS = {
    "config": {
        "tokenizer_config.json": {
            "chat_template": TOKENS,
            "bos_token": {"__type": "AddedToken", "content": "<s>"},
            "eos_token": "</s>",
            "pad_token": None,
            "add_bos_token": False,
            "extra_special_tokens": {"image_token": "<img>"},
        }
    },
    "named": {"tokenizer_config.json": {"chat_template": NAMED}},
    "file first": {"tokenizer_config.json": {"chat_template": NAMED}, "chat_template.jinja": "f"},
    "named files": {"chat_template.jinja": "f", "additional_chat_templates/tool_use.jinja": "t"},
    "old token map": {
        "tokenizer_config.json": {"chat_template": TOKENS, "eos_token": "<old>"},
        "special_tokens_map.json": {"eos_token": {"content": "</s>"}, "bos_token": "<s>"},
    },
}


@pytest.mark.parametrize("name", FOLDERS)
def test_finds_the_template_and_tokens_of_a_folder(render, tmp_path, name):
    folder = write_folder(tmp_path / "model", FOLDERS[name])
    for request in (HELLO, {**HELLO, "tools": TOOLS}):
        assert render(folder, request).stdout == expected(load_oracle(folder), request)


def test_finds_a_processors_template(render, tmp_path):
    files = {"chat_template.json": {"chat_template": "{{ messages[0].content }}!"}}
    assert render(write_folder(tmp_path / "model", files), HELLO).stdout == "Hello!"


def test_finds_the_template_and_tokens_of_a_gguf(render, tmp_path):
    import gguf
    import numpy as np

    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_token_list(["a", "<s>", "</s>"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template([NAMED[0], {"name": "default", "template": TOKENS}])
    writer.add_tensor("token_embd.weight", np.zeros((3, 32), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert render(tmp_path / "model.gguf", HELLO).stdout == "<s>|</s>|||"
    assert render(tmp_path / "model.gguf", {**HELLO, "tools": TOOLS}).stdout == "tools"


def test_a_real_models_own_template(render, smollm):
    request = {"messages": CONVERSATIONS["several turns"][1:]}
    assert render(smollm, request).stdout == expected(load_oracle(smollm), request)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({}, ["no chat template", "--raw", "--chat-template-file"]),
        ({"chat_template": NAMED[:1]}, ["no default chat template"]),
        ({"chat_template": 3}, ["tokenizer_config.json: chat_template is neither"]),
        ({"chat_template": "\n{% if %}"}, ["tokenizer_config.json: chat_template: line 2"]),
        ([], ["tokenizer_config.json", "not a JSON object"]),
    ],
)
def test_a_missing_or_broken_template_is_named(render, tmp_path, config, words):
    folder = write_folder(tmp_path / "model", {"tokenizer_config.json": config})
    message = render(folder, HELLO, status=1).stderr
    assert all(word in message for word in words), message


def test_an_empty_template_file_is_refused(render, model, tmp_path):
    template = tmp_path / "empty.jinja"
    template.touch()
    assert f"{template}: the file is empty" in render(model, HELLO, template, status=1).stderr
