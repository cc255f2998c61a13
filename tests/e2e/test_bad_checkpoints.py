"""Damaged files are refused by name and cause; merely unusual ones open."""

import json
import shutil

import numpy as np
import pytest

import checkpoints

INDEX = "model.safetensors.index.json"
EXPERT = "language_model.model.layers.1.mlp.experts.0.up_proj.weight"
QUERY = "model.layers.0.self_attn.q_proj.weight"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
WEB_PAGE = "\n<!DOCTYPE html>\n<html><title>Sign in</title></html>"


@pytest.fixture
def refused(synod):
    def check(model, *words):
        result = synod("inspect", model, status=1)
        for word in words:
            assert str(word) in result.stderr
        assert result.stdout == ""

    return check


@pytest.fixture
def described(synod):
    """What `inspect` finds, apart from the path and this machine's share of the plan."""

    def describe(model, **options):
        found = json.loads(synod("inspect", model, "--json", **options).stdout)
        del found["model"], found["plan"]
        return found

    return describe


def shards(folder):
    return sorted(path for path in folder.iterdir() if path.suffix in {".gguf", ".safetensors"})


DAMAGE = {
    "missing": (lambda path: path.unlink(), "missing"),
    "last byte cut": (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
    "header cut": (lambda path: path.write_bytes(path.read_bytes()[:100]), "truncated"),
    "empty": (lambda path: path.write_bytes(b""), "empty"),
    "zeroed": (lambda path: path.write_bytes(bytes(path.stat().st_size)), "not a "),
    "pointer": (lambda path: path.write_text(LFS_POINTER), "Git LFS pointer"),
    "page": (lambda path: path.write_text(WEB_PAGE), "HTML page"),
    "broken link": (lambda path: (path.unlink(), path.symlink_to("gone")), "broken link"),
}


@pytest.mark.parametrize("case", ["kimi", "minimax-gguf"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_shard(refused, tmp_path, case, damage):
    model = checkpoints.write(case, tmp_path)
    harm, cause = DAMAGE[damage]
    shard = shards(tmp_path)[1]
    harm(shard)
    refused(model, f"{shard}: ", cause, "ownload")


@pytest.mark.parametrize("name", ["config.json", INDEX])
@pytest.mark.parametrize("damage", ["missing", "empty", "pointer", "page", "header cut"])
def test_damaged_json(refused, tmp_path, name, damage):
    checkpoints.write("minimax", tmp_path)
    harm, cause = DAMAGE[damage]
    harm(tmp_path / name)
    refused(tmp_path, f"{tmp_path / name}: ", "not valid JSON" if "cut" in damage else cause)


@pytest.mark.parametrize(
    ("case", "name"), [("kimi", "tiktoken.model"), ("llama", "tokenizer.json")]
)
def test_pointer_in_place_of_the_tokenizer(synod, tmp_path, case, name):
    checkpoints.write(case, tmp_path)
    (tmp_path / name).write_text(LFS_POINTER)
    (tmp_path / "text").write_text("a")
    message = synod("tokenize", tmp_path, "-f", tmp_path / "text", status=1).stderr
    assert f"{tmp_path / name}: this is a Git LFS pointer" in message


def test_shards_that_changed_places(refused, tmp_path):
    for case, cause in [("kimi", "places it here"), ("minimax-gguf", "split.no")]:
        model = checkpoints.write(case, tmp_path / case)
        _, second, third, *_ = shards(tmp_path / case)
        shutil.copyfile(third, second)
        refused(model, f"{second}: ", cause)


def test_renamed_gguf_shard(refused, tmp_path):
    renamed = checkpoints.write("minimax-gguf", tmp_path).rename(tmp_path / "mine.gguf")
    refused(renamed, renamed, "shards", "NAME-00001-of-")


def test_folders_without_a_model(refused, tmp_path):
    refused(tmp_path / "absent", tmp_path / "absent", "No such file")
    refused(tmp_path, tmp_path, "no model here")
    weights = checkpoints.write("llama", tmp_path) / "model.safetensors"
    pickle = weights.rename(tmp_path / "pytorch_model.bin")
    refused(tmp_path, pickle, "pickle", "safetensors")
    pickle.unlink()
    refused(tmp_path, weights, "missing")


def test_folder_of_gguf_files(refused, described, tmp_path):
    first = checkpoints.write("minimax-gguf", tmp_path / "Q4_0")
    (tmp_path / "mmproj-F16.gguf").write_text("not a language model")
    assert described(tmp_path) == described(first)
    second = checkpoints.write("llama-gguf", tmp_path)
    refused(tmp_path, "2 GGUF models", first, second)


@pytest.mark.parametrize(
    ("case", "name", "change", "cause"),
    [
        ("kimi", EXPERT + "_packed", None, "is missing"),
        ("kimi", EXPERT + "_scale", None, "is missing"),
        ("kimi", EXPERT + "_shape", None, "is missing"),
        ("kimi", EXPERT + "_packed", lambda a: a.view(np.uint8), "type U8"),
        ("kimi", EXPERT + "_packed", lambda a: a[:, 1:], "shape [128, 31]"),
        ("kimi", EXPERT + "_scale", lambda a: a.astype(np.float16), "type F16"),
        ("kimi", EXPERT + "_scale", lambda a: a[:, ::2], "needs [128, 8]"),
        ("kimi", EXPERT + "_shape", lambda a: a[:1], "needs [2]"),
        ("kimi", EXPERT + "_zero_point", lambda _: np.zeros(1, np.int32), "zero points"),
        ("kimi", EXPERT, lambda _: np.zeros((128, 256), np.float32), "stored twice"),
        ("minimax", QUERY, None, "is missing"),
        ("minimax", QUERY + "_scale_inv", None, "is missing"),
        ("minimax", QUERY, lambda a: a.astype(np.float32), "needs F8_E4M3"),
        ("minimax", QUERY + "_scale_inv", lambda a: a.T, "needs [4, 2]"),
        ("minimax", QUERY + "_scale_inv", lambda a: a.astype(np.float16), "F32 or BF16"),
    ],
)
def test_bad_piece_of_a_quantized_weight(refused, tmp_path, case, name, change, cause):
    files = checkpoints.build(case)
    piece = files.tensors.pop(name, None)
    if change:
        files.tensors[name] = change(piece)
    refused(files.write(tmp_path), ".safetensors: ", f"'{name}'", cause)


@pytest.mark.parametrize(
    ("case", "key", "value"),
    [
        ("kimi", "quant_method", "awq"),
        ("kimi", "format", "nvfp4-pack-quantized"),
        ("kimi", "config_groups.group_0.weights.num_bits", 8),
        ("kimi", "config_groups.group_0.weights.type", "float"),
        ("kimi", "config_groups.group_0.weights.group_size", 128),
        ("kimi", "config_groups.group_0.weights.symmetric", False),
        ("kimi", "config_groups.group_0.weights.actorder", "group"),
        ("kimi", "config_groups.group_0.input_activations", {"num_bits": 8}),
        ("kimi", "transform_config", {"config_groups": {}}),
        ("minimax", "quant_method", "gptq"),
        ("minimax", "weight_block_size", [64, 64]),
        ("minimax", "weight_block_size", None),
        ("minimax", "fmt", "e5m2"),
    ],
)
def test_unknown_scheme(refused, tmp_path, case, key, value):
    files = checkpoints.build(case)
    node = files.config.get("text_config", files.config)["quantization_config"]
    *parents, last = key.split(".")
    for parent in parents:
        node = node[parent]
    node[last] = value
    shown = json.dumps(value, separators=(",", ":"))
    refused(files.write(tmp_path), tmp_path / "config.json", "not supported", f"{key}' is {shown}")


@pytest.mark.parametrize("case", ["kimi", "minimax"])
def test_quantized_weights_that_the_config_does_not_declare(refused, tmp_path, case):
    files = checkpoints.build(case)
    del files.config.get("text_config", files.config)["quantization_config"]
    refused(files.write(tmp_path), tmp_path / "config.json", "no 'quantization_config'")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_json_saved_on_windows_under_an_awkward_path(described, tmp_path, encoding):
    plain = checkpoints.write("kimi", tmp_path / "plain")
    awkward = checkpoints.write("kimi", tmp_path / "Mes modèles (copie)")
    for path in [awkward / "config.json", awkward / INDEX]:
        text = json.dumps(json.loads(path.read_text()), indent=2).replace("\n", "\r\n")
        path.write_bytes((("\ufeff" if encoding.endswith("be") else "") + text).encode(encoding))
    assert described(awkward) == described(plain)


def test_any_file_stands_for_its_model(described, tmp_path):
    folder = checkpoints.write("minimax", tmp_path / "folder")
    whole = described(folder)
    for path in [folder / "config.json", folder / INDEX, shards(folder)[-1], f"{folder}/"]:
        assert described(path) == whole
    assert described("config.json", cwd=folder) == whole

    first = checkpoints.write("minimax-gguf", tmp_path / "split")
    last = shards(first.parent)[-1]
    assert described(last) == described(last.name, cwd=last.parent) == described(first)


def test_index_decides_which_files_are_shards(described, tmp_path):
    whole = described(checkpoints.write("minimax", tmp_path))
    old = shards(tmp_path)[0]
    old.rename(tmp_path / "first.safetensors")
    old.write_text("left over")
    index = tmp_path / INDEX
    index.write_text(index.read_text().replace(old.name, "first.safetensors"))
    assert described(tmp_path) == whole


def test_index_left_over_from_a_sharded_copy(described, tmp_path):
    whole = described(checkpoints.write("llama", tmp_path))
    (tmp_path / INDEX).write_text('{"weight_map": {"a": "model-00001-of-00002.safetensors"}}')
    assert described(tmp_path) == whole
