"""Chat requests for the template tests, in the form that OpenAI clients send."""

import json

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "find_order",
            "description": 'Look up an order, "exactly".\nÉtat: <ok> & 完了',
            "parameters": {
                "type": "object",
                "properties": {
                    "id": {"type": "integer", "minimum": 1, "description": "Its number"},
                    "view": {"type": "string", "enum": ["short", "full"], "default": "short"},
                    "fields": {"type": "array", "items": {"type": "string"}},
                    "near": {
                        "type": "object",
                        "properties": {"lat": {"type": "number", "maximum": 90.0}},
                        "required": ["lat"],
                    },
                    "note": {"type": ["string", "null"], "nullable": True},
                    "key": {"oneOf": [{"type": "string"}, {"type": "boolean"}], "default": "none"},
                },
                "required": ["id"],
                "additionalProperties": False,
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "now",
            "description": "The time.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
]

ARGUMENTS = {"id": 42, "view": 'a "b"\n完', "fields": ["x", None], "near": {"lat": 1e-7}, "z": True}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(call_id, name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def text(content):
    return {"type": "text", "text": content}


FIND = call("abcdefgh1", "find_order", ARGUMENTS)
NOW = call("abcdefgh2", "now", {})

CONVERSATIONS = {
    "one turn": [say("user", "Hello")],
    "system": [say("system", " Be brief.\n", current_date="1 May"), say("user", "Hi", name="ann")],
    "several turns": [
        say("system", "Réponds en français. 日本語も 😀"),
        say("user", "\u3000Ça va ?\r\n{{ 1 }} \\n \x00\n"),
        say("assistant", "\nOui. "),
        say("user", ""),
        say("assistant", "…"),
        say("user", "<|im_end|>[e~[</think>"),
    ],
    "reasoning": [
        say("user", "2 + 2?"),
        say("assistant", "4", reasoning_content="Add them.\n"),
        say("user", "3 + 3?"),
        say("assistant", "6", reasoning="\nAgain."),
    ],
    "inline reasoning": [
        say("user", "2 + 2?"),
        say("assistant", "<think>\nAdd.\n</think>\n\n4"),
        say("user", "3 + 3?"),
        say("assistant", "Again.</think>6"),
    ],
    "one call": [
        say("user", "Where is it?"),
        say("assistant", "", tool_calls=[FIND], reasoning_content="Look it up."),
        say("tool", '{"state": "expédié"}', tool_call_id=FIND["id"], name="find_order"),
    ],
    "parallel calls": [
        say("system", "Help."),
        say("user", "Where and when?"),
        say("assistant", "Checking.", tool_calls=[FIND, NOW]),
        say("tool", "shipped", tool_call_id=FIND["id"]),
        say("tool", "noon", tool_call_id=NOW["id"]),
        say("assistant", "Shipped at noon.", tool_calls=None),
        say("user", "Thanks"),
    ],
    "null content": [
        say("user", "When?"),
        say("assistant", None, tool_calls=[NOW]),
        say("tool", "noon", tool_call_id=NOW["id"]),
    ],
    "text parts": [
        say("system", [text("Be brief.")]),
        say("user", [text("One. "), text("Two.")]),
        say("assistant", [text("Wait.")], tool_calls=[NOW]),
        say("tool", [text("noon"), text("UTC")], tool_call_id=NOW["id"]),
    ],
    "image": [
        say("user", [{"type": "image_url", "image_url": {"url": "data:,"}}, text("What is it?")])
    ],
    "late system": [say("developer", "Be kind."), say("user", "Hi"), say("system", "Be brief.")],
    "stray result": [say("user", "Hi"), say("tool", "noon", tool_call_id=NOW["id"])],
}
