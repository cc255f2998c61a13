"""A byte-level BPE vocabulary of any size from 260: the bytes, letter pairs, three specials.

A byte's id is its value. The chat format is ChatML.
"""

import base64
import itertools
import json

SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_alphabet():
    """GPT-2's: a visible byte stands for itself, and the others for U+0100 onwards."""
    spare = itertools.count(256)
    visible = [chr(byte).isprintable() and byte != ord(" ") for byte in range(256)]
    return [chr(byte if shown else next(spare)) for byte, shown in enumerate(visible)]


class Vocabulary:
    def __init__(self, size, more_specials=(), template=CHAT_TEMPLATE):
        specials, self.template = [*more_specials, *SPECIALS], template
        letters = itertools.product("tahes", "henrst")
        self.pairs = list(itertools.islice(letters, size - 256 - len(specials)))
        self.merges = [" ".join(pair) for pair in self.pairs]
        self.ordinary = byte_alphabet() + ["".join(pair) for pair in self.pairs]
        self.specials = dict(enumerate(specials, len(self.ordinary)))
        *_, self.bos, _, self.eos = self.specials
        assert self.eos == size - 1

    def files(self, tiktoken):
        """A folder's tokenizer files, by name."""
        flags = dict.fromkeys(["lstrip", "rstrip", "normalized", "single_word"], False)
        added = {
            id_: {"content": text, "special": True} | flags for id_, text in self.specials.items()
        }
        config = {
            "added_tokens_decoder": added,
            "bos_token": self.specials[self.bos],
            "eos_token": self.specials[self.eos],
            "tokenizer_class": "TikTokenTokenizer" if tiktoken else "PreTrainedTokenizerFast",
        }
        files = {
            "chat_template.jinja": self.template,
            "generation_config.json": json.dumps({"eos_token_id": self.eos}),
            "tokenizer_config.json": json.dumps(config),
        }
        if tiktoken:
            return files | {"tiktoken.model": self.tiktoken_model()}
        return files | {"tokenizer.json": json.dumps(self.tokenizer_json(added))}

    def tiktoken_model(self):
        tokens = [bytes([byte]) for byte in range(256)]
        tokens += ["".join(pair).encode() for pair in self.pairs]
        return "".join(f"{base64.b64encode(t).decode()} {rank}\n" for rank, t in enumerate(tokens))

    def tokenizer_json(self, added):
        byte_level = {
            "type": "ByteLevel",
            "add_prefix_space": False,
            "trim_offsets": True,
            "use_regex": True,
        }
        vocab = {text: id_ for id_, text in enumerate(self.ordinary)}
        return {
            "version": "1.0",
            "added_tokens": [{"id": id_} | token for id_, token in added.items()],
            "normalizer": None,
            "pre_tokenizer": byte_level,
            "post_processor": None,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocab, "merges": self.merges},
        }
