"""Random weights make valid calls through the server. test_grammars.py has every schema."""

import base64
import json

import jsonschema
import pytest

import checkpoints

# The long ones take the place of the vocabulary's last ordinary tokens.
FAVOURED = ['"', "}", "]", '">', "</parameter>\n</invoke>\n", '</parameter>\n<parameter name="']
FAVOURED += ["<|tool_calls_section_begin|><|tool_call_begin|>", "<|tool_call_argument_begin|>"]
FAVOURED += [
    "<|tool_calls_section_end|>",
    '<minimax:tool_call>\n<invoke name="',
    "</minimax:tool_call>",
]
STRIDE = 53


@pytest.mark.parametrize("template", ["Kimi-K2.5.jinja", "MiniMax-M2.jinja"])
def test_random_weights_make_valid_calls(serve, shared_data, tmp_path, template):
    model = checkpoints.write("kimi-thinking", tmp_path)
    ranks = model / "tiktoken.model"
    tokens = [base64.b64decode(line.split()[0]) for line in ranks.read_text().splitlines()]
    new = [text.encode() for text in FAVOURED if len(text) > 1]
    tokens[-len(new) :] = new
    ranks.write_text("".join(f"{base64.b64encode(t).decode()} {i}\n" for i, t in enumerate(tokens)))
    bias = {tokens.index(text.encode()): 4 for text in FAVOURED}
    template_file = shared_data / "templates" / template
    server = serve(model, "-c", 16384, "-t", 1, "--chat-template-file", template_file)

    lines = (shared_data / "schemas" / "tool_schemas.jsonl").read_text().splitlines()
    for case in map(json.loads, lines[::STRIDE]):
        request = {"messages": [{"role": "user", "content": "Go."}], "tools": case["tools"]}
        request |= {"tool_choice": "required", "parallel_tool_calls": False, "logit_bias": bias}
        request |= {
            "temperature": 1,
            "top_k": 0,
            "top_p": 1,
            "min_p": 0,
            "max_tokens": 1500,
            "thinking_budget_tokens": 4,
        }
        for seed in range(5):
            [choice] = server.post("/v1/chat/completions", request | {"seed": seed}).json()[
                "choices"
            ]
            assert choice["finish_reason"] == "tool_calls", choice
            [call] = choice["message"]["tool_calls"]
            schema = case["tools"][0]["function"]["parameters"]
            jsonschema.Draft202012Validator(schema).validate(
                json.loads(call["function"]["arguments"])
            )
