"""`synod tokenize` gives the ids of tiktoken, tokenizers and sentencepiece from every format."""

import base64
import io
import json
import random
import re
import shutil
from pathlib import Path

import gguf
import pytest
import sentencepiece
import tiktoken
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

Kind = gguf.TokenType

PROSE = """It's a truth that they'RE wary, I'd say, of HTTPServer and iPhone; WE'LL see. O'Brien's
“quoted” text—with dashes… costs $1,234,567.89 (or ½, ², Ⅷ, ٣٤٥٦) in 2026. Straße, naïve, it'ſ
Привет, МИР! Γειά σου. مرحبا بالعالم שָׁלוֹם नमस्ते दुनिया สวัสดีครับ ǅemal ʰa
"""
CODE = """#include <vector>\r\n\r\nint main(int argc, char** argv) {\n\tif (a&&b || !c) return -1;
    // see https://example.org/a/b?x=1&y=2\n/* note */\n\n\n        x[0]+=0xFF;  \n  \n}\n/path
def snake_case(camelCase, ALL_CAPS):\n    return {"key": [1, 22, 333, 4444]}   \x00\x04\x1b[0m\x7f
"""
CJK = """你好，世界。中文English混合、々〆〇「引用」１２３　全角ＡＢＣ
ひらがなとカタカナー・漢字 ｶﾞ 한국어 𠮷野家abc
"""
EMOJI = "🙂 👩‍👩‍👧‍👦👍🏽 🇯🇵🇫🇷 ❤️ 1️⃣x🙂y\n"
# Where Unicode's versions, or libraries, disagree: normal forms, spaces and recent characters.
CORNERS = (
    "e\u0301 \u212b \ufb01 \u1100\u1161\u11a8 \uac00\u11a7 a\u0301\u0323 \u0958 \u32ff "
    "a\u0345\u1df6 \U00011935\U00011930 \u180e\u180e \x85\xa0\u2028\u3000\x1c\x0b\ufeff \u2581 "
    "\U00031350's \u1c89\u1c8a's \U00011f50123 \U0001fae9a \U0010ffff \ue000\n"
)
SAMPLES = PROSE + CODE + CJK + EMOJI + CORNERS
RUNS = ["a", "A", " ", "\n", "7", "🙂", "\u0301", "\u0301\u0323", "中", "=", " \n"]


def shuffled(markers=()):
    """Short scraps of the samples in a seeded order, so that every kind meets every other."""
    rng = random.Random(1)
    scraps = [SAMPLES[at : at + size] for size in (1, 4) for at in range(len(SAMPLES))]
    return "".join(rng.choices(scraps + [*markers, " "] * 30, k=12_000))


def long_runs(length):
    return "".join(f"{unit * length}x. " for unit in RUNS)


def everything(markers=()):
    return SAMPLES + shuffled(markers) + long_runs(3001) + "  "


@pytest.fixture
def check(synod, tmp_path):
    def compare(model, text, expected):
        file = tmp_path / "text.txt"
        file.write_bytes(text.encode())
        ids = json.loads(synod("tokenize", model, "-f", file).stdout)
        if ids != expected:  # pytest would take minutes to show two such lists
            pairs = enumerate(zip([*ids, None], [*expected, None], strict=False))
            at = next(at for at, (ours, theirs) in pairs if ours != theirs)
            pytest.fail(f"{model}: at {at}, {ids[at : at + 8]} for {expected[at : at + 8]}")

    return compare


def write_gguf(path, model, tokens, kinds, *, dialect=None, merges=None, scores=None):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    if dialect:
        writer.add_tokenizer_pre(dialect)
    if merges:
        writer.add_token_merges(merges)
    if scores:
        writer.add_token_scores(scores)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def as_gguf(tokenizer, dialect, folder):
    tokens = [tokenizer.id_to_token(id_) for id_ in range(tokenizer.get_vocab_size())]
    kinds = [Kind.NORMAL] * len(tokens)
    for id_, token in tokenizer.get_added_tokens_decoder().items():
        kinds[id_] = Kind.CONTROL if token.special else Kind.USER_DEFINED
    merges = [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]
    return write_gguf(folder / "model.gguf", "gpt2", tokens, kinds, dialect=dialect, merges=merges)


def as_folder(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def ids_of(tokenizer, text):
    return tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids


CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def cased_words(restriction="", ending=CONTRACTION + "?"):
    upper = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + restriction + "]"
    lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}" + restriction + "]"
    lead = r"[^\r\n\p{L}\p{N}]?"
    return f"{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}"


KIMI = (
    r"[\p{Han}]+|"
    + cased_words(r"&&[^\p{Han}]")
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    + SPACES
)


class Kimi:
    """tiktoken, set up as Moonshot's tokenizer class sets it up."""

    def __init__(self, folder):
        self.folder = folder
        lines = map(str.split, (folder / "tiktoken.model").read_text().splitlines())
        self.ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        config = json.loads((folder / "tokenizer_config.json").read_text())
        names = {int(id_): t["content"] for id_, t in config["added_tokens_decoder"].items()}
        ids = range(len(self.ranks), len(self.ranks) + 256)
        self.specials = {names.get(id_, f"<|reserved_token_{id_}|>"): id_ for id_ in ids}
        self.encoding = tiktoken.Encoding(
            "kimi", pat_str=KIMI, mergeable_ranks=self.ranks, special_tokens=self.specials
        )

    def encode(self, text):
        ids = []
        for start in range(0, len(text), 400_000):
            chunk = text[start : start + 400_000]
            runs = re.finditer(r"\s+|\S+", chunk)
            cuts = [cut for run in runs for cut in range(run.start(), run.end(), 25_000)[1:]]
            for begin, end in zip([0, *cuts], [*cuts, None], strict=True):
                ids += self.encoding.encode(chunk[begin:end], allowed_special="all")
        return ids

    def write_gguf(self, path):
        visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
        alphabet = {byte: 256 + n for n, byte in enumerate(sorted({*range(256)} - {*visible}))}
        tokens = [token.decode("latin-1").translate(alphabet) for token in self.ranks]
        kinds = [Kind.NORMAL] * len(tokens) + [Kind.CONTROL] * 256
        return write_gguf(path, "gpt2", [*tokens, *self.specials], kinds, dialect="kimi-k2")


@pytest.fixture(scope="module")
def kimi(shared_data):
    return Kimi(shared_data / "tokenizers" / "kimi")


def test_kimi(kimi, check, tmp_path):
    markers = ["<|im_end|>", "<think>", "[EOS]", "<|reserved_token_163700|>", "<|im_", "[EOS"]
    text = everything(markers) + long_runs(50_003) + "\x1c".join([" " * 20_000] * 2)
    expected = kimi.encode(text)
    check(kimi.folder, text, expected)
    check(kimi.write_gguf(tmp_path / "kimi.gguf"), text, expected)


def test_kimi_cuts_after_400000_characters(kimi, check):
    text = "é world" * 60_000
    expected = kimi.encode(text)
    assert expected != kimi.encoding.encode(text)
    check(kimi.folder, text, expected)


def test_kimi_saved_on_windows(kimi, check, tmp_path):
    for name, encoding in [("tiktoken.model", "utf-8-sig"), ("tokenizer_config.json", "utf-16")]:
        (tmp_path / name).write_text((kimi.folder / name).read_text(), encoding, newline="\r\n")
    check(tmp_path, "Hello, world!<|im_end|>", [19180, 11, 2695, 0, 163586])


def test_kimi_with_a_file_missing_or_cut(kimi, synod, tmp_path):
    (tmp_path / "text.txt").write_text("text")
    command = ("tokenize", tmp_path, "-f", tmp_path / "text.txt")
    lines = (kimi.folder / "tiktoken.model").read_text().splitlines(keepends=True)
    (tmp_path / "tiktoken.model").write_text("".join(lines[:1000]))
    assert "tokenizer_config.json, which is missing" in synod(*command, status=1).stderr
    shutil.copy(kimi.folder / "tokenizer_config.json", tmp_path)
    assert "tiktoken.model: it has 1000 tokens" in synod(*command, status=1).stderr


def test_smollm(smollm, check, tmp_path):
    tokenizer = Tokenizer.from_file(str(smollm / "tokenizer.json"))
    text = everything(["<|im_start|>", "<|im_end|>", "<|im_"]) + Path(__file__).read_text("utf-8")
    expected = ids_of(tokenizer, text)
    check(smollm, text, expected)
    check(as_gguf(tokenizer, "smollm", tmp_path), text, expected)


@pytest.fixture(scope="module")
def merged():
    """A vocabulary trained on unsplit text. Its merges reach across words, so that a split in the
    wrong place changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=3000, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    text = SAMPLES * 5 + shuffled() + long_runs(40)
    tokenizer.train_from_iterator((text[at : at + 13] for at in range(0, len(text), 13)), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # No merge leads to this word, so only `ignore_merges` finds it.
    return model["vocab"] | {"Ġunmerged": len(model["vocab"])}, list(map(tuple, model["merges"]))


def byte_level(merged, steps, normalizer=None, ignore_merges=False):
    tokenizer = Tokenizer(models.BPE(*merged, ignore_merges=ignore_merges))
    if normalizer:
        tokenizer.normalizer = normalizer
    if not isinstance(steps[-1], pre.ByteLevel):
        steps = [*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)]
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["[e~["])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def split(pattern, behavior="isolated", invert=False):
    return pre.Split(Regex(pattern), behavior, invert)


MINIMAX = cased_words() + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
TEKKEN = cased_words(ending="") + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
LLAMA3 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
]
# By GGUF name: the steps, the normaliser and `ignore_merges`.
VENDORS = {
    "minimax-m2": ([split(MINIMAX, "removed", invert=True)], normalizers.NFC(), False),
    "qwen2": ([split(QWEN2)], normalizers.NFC(), False),
    "qwen35": ([split(QWEN35)], normalizers.NFC(), False),
    "deepseek-v3": (list(map(split, DEEPSEEK)), normalizers.Sequence([]), False),
    "llama-bpe": ([split(LLAMA3)], None, True),
    "gpt-4o": ([split(MINIMAX)], None, True),
    "tekken": ([split(TEKKEN)], None, True),
    "gpt-2": ([pre.ByteLevel(add_prefix_space=False)], None, False),
}


@pytest.mark.parametrize("dialect", VENDORS)
def test_vendors_rules(dialect, merged, check, tmp_path):
    tokenizer = byte_level(merged, *VENDORS[dialect])
    text = everything(["[e~[", "<think>", " unmerged "])
    expected = ids_of(tokenizer, text)
    check(as_folder(tokenizer, tmp_path), text, expected)
    check(as_gguf(tokenizer, dialect, tmp_path), text, expected)


BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
OTHER_STEPS = {
    "kimi-converted": ([split(KIMI)], None),
    "nfd-digits": ([pre.Digits(individual_digits=False)], normalizers.NFD()),
    "nfkc-punctuation": ([pre.Punctuation("contiguous")], normalizers.NFKC()),
    "nfkd-string": ([pre.Split(".", "isolated")], normalizers.NFKD()),
    "prefix-space": ([pre.Digits(), pre.ByteLevel(add_prefix_space=True)], None),
    "empty-matches": ([split(r"(?=\d)|e*")], None),
    "line-ends": ([split(r"^ +|\S$")], normalizers.Replace(Regex(" {2,}"), " ")),
    **{name: ([split(r"[\se]", name)], None) for name in BEHAVIORS},
    **{f"{name}-inverted": ([split(r"[\se]", name, True)], None) for name in BEHAVIORS},
}


@pytest.mark.parametrize("name", OTHER_STEPS)
def test_other_steps(name, merged, check, tmp_path):
    tokenizer = byte_level(merged, *OTHER_STEPS[name])
    text = SAMPLES + shuffled(["<think>"])
    check(as_folder(tokenizer, tmp_path), text, ids_of(tokenizer, text))


def test_added_tokens_flags(merged, check, tmp_path):
    tokenizer = byte_level(merged, [split(QWEN2)], normalizers.NFKC())
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
            AddedToken("alone", single_word=True, normalized=False),
            AddedToken("<\ufb01>", normalized=True),
            AddedToken("<think>>", normalized=False),
        ]
    )
    markers = ["<left>", "<right>", "<both>", "alone", "<fi>", "<\ufb01>", "<think>", "<think>>"]
    text = SAMPLES + shuffled([*markers, " \n\u3000"])
    check(as_folder(tokenizer, tmp_path), text, ids_of(tokenizer, text))


def train_sentencepiece(byte_fallback):
    """With Llama 2's settings, on text that lacks the emoji and the corners."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter((PROSE + CODE.replace("\0", "") + CJK).splitlines() * 3),
        model_writer=model,
        model_type="bpe",
        vocab_size=800,
        hard_vocab_limit=False,
        byte_fallback=byte_fallback,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        split_digits=True,
        num_threads=1,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return processor, [processor.id_to_piece(id_) for id_ in range(processor.vocab_size())]


@pytest.mark.parametrize("byte_fallback", [True, False])
def test_sentencepiece_in_gguf(byte_fallback, check, tmp_path):
    processor, pieces = train_sentencepiece(byte_fallback)
    ids = range(len(pieces))
    kinds = [Kind.BYTE if processor.is_byte(id_) else Kind.NORMAL for id_ in ids]
    kinds[:3] = [Kind.UNKNOWN, Kind.CONTROL, Kind.CONTROL]
    scores = [processor.get_score(id_) for id_ in ids]
    model = write_gguf(tmp_path / "model.gguf", "llama", pieces, kinds, scores=scores)
    for text in [everything(["<0x41>"]), " ", ""]:
        check(model, text, processor.encode(text))


@pytest.mark.parametrize(
    "style", ["llama2", "first", "always", "never", "split", "unknown", "unknown-fused"]
)
def test_sentencepiece_in_tokenizer_json(style, check, tmp_path):
    byte_fallback = not style.startswith("unknown")
    _, pieces = train_sentencepiece(byte_fallback)
    vocab = {piece: id_ for id_, piece in enumerate(pieces)}
    halves = [(piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece))]
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    options = {"byte_fallback": byte_fallback, "fuse_unk": style != "unknown"}
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", **options))
    if style == "llama2":
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        scheme = style if style in ("always", "never") else "first"
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=style == "split")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.add_tokens([AddedToken("[INST]", normalized=True)])
    as_folder(tokenizer, tmp_path)
    for text in [everything(["<s>", "</s>", "[INST]"]), "<s>It", " It"]:
        check(tmp_path, text, ids_of(tokenizer, text))


def test_an_unknown_gguf_dialect_is_refused_by_name(merged, synod, tmp_path):
    model = as_gguf(byte_level(merged, [split(QWEN2)]), "novel-bpe", tmp_path)
    (tmp_path / "text.txt").write_text("text")
    message = synod("tokenize", model, "-f", tmp_path / "text.txt", status=1).stderr
    assert "model.gguf: tokenizer.ggml.pre is 'novel-bpe'" in message
