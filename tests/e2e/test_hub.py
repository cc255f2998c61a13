"""Downloads and the cache, against a mock hub and beside huggingface_hub."""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import checkpoints
from mock_hub import NAME, MockHub, blob_name

SHARD = "model-00002-of-000004.safetensors"
UNWANTED = {
    "README.md": b"# Tiny",
    "modeling.py": b"pass",
    "onnx/model.onnx": b"onnx",
    "pytorch_model.bin": b"pickle",
    "consolidated.safetensors": b"the same weights again",
    "original/config.json": b"{}",
}


def contents(folder, prefix=""):
    return {prefix + path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def kimi(tmp_path_factory):
    files = contents(checkpoints.write("kimi", tmp_path_factory.mktemp("kimi")))
    return files | {"preprocessor_config.json": b"{ }", "generation_config.json": b"{}"}


@pytest.fixture(scope="module")
def ggufs(tmp_path_factory):
    split = checkpoints.write("minimax-gguf", tmp_path_factory.mktemp("split"))
    single = checkpoints.write("llama-gguf", tmp_path_factory.mktemp("single"))
    others = {"petit modèle #1-Q8_0.gguf": single.read_bytes(), "mmproj-F16.gguf": b"projector"}
    return contents(split.parent, "UD-Q4_0/") | others


@pytest.fixture
def hub(kimi):
    server = MockHub()
    server.publish(kimi | UNWANTED)
    yield server
    server.close()


@pytest.fixture
def env(hub, tmp_path):
    """Nothing of the user's own hub settings gets through."""
    prefixes = ("HF_", "HUGGING", "XDG_CACHE")
    unset = {name: None for name in os.environ if name.startswith(prefixes)}
    return unset | {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "home", "no_proxy": "*"}


def whole_environment(env):
    return {name: str(value) for name, value in (os.environ | env).items() if value is not None}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "hub" / "models--owner--tiny"


@pytest.fixture
def pull(synod, env):
    """Returns the model's path, or the message of a failure."""

    def run(name=NAME, status=0, **changes):
        result = synod("pull", name, env=env | changes, status=status)
        return result.stderr if status else Path(result.stdout.rstrip("\n"))

    return run


@pytest.fixture
def use(synod, env, tmp_path):
    """Runs a command that needs the model on disk."""
    (tmp_path / "ids").write_text("1")
    files = ["--tokens", tmp_path / "ids", "-o", tmp_path / "logits.npy"]

    def run(name=NAME, *flags, status=0, **changes):
        return synod("debug", "logits", name, *files, *flags, env=env | changes, status=status)

    return run


@pytest.fixture
def read_text(synod, env, tmp_path):
    """What the two commands that need no weights give: ids, and a prompt."""
    (tmp_path / "text").write_text("Bonjour à tous")

    def run(name, **fields):
        request = tmp_path / "request.json"
        request.write_text(json.dumps({"messages": [{"role": "user", "content": "Hi"}]} | fields))
        return (
            synod("tokenize", name, "-f", tmp_path / "text", env=env).stdout,
            synod("debug", "render", name, "--request", request, env=env).stdout,
        )

    return run


@pytest.fixture
def in_use(synod, env):
    """The path of the copy that a command would open."""

    def find(name=NAME):
        result = synod("inspect", name, "--json", env=env | {"HF_HUB_OFFLINE": "1"})
        return Path(json.loads(result.stdout)["model"])

    return find


@pytest.fixture
def python_client(env):
    def run(statements):
        command = [sys.executable, "-c", f"from huggingface_hub import *\n{statements}"]
        settings = whole_environment(env | {"HF_HUB_DISABLE_XET": "1"})
        result = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run


def changed(files, path):
    return files | {path: files[path][:-1] + bytes([files[path][-1] ^ 1])}


def test_pull_takes_only_what_is_needed_and_the_python_client_can_use_it(
    pull, hub, kimi, cache, python_client
):
    snapshot = pull()
    assert snapshot == cache / "snapshots" / hub.commit
    assert contents(snapshot) == kimi
    assert not {request.path for request in hub.requests} & UNWANTED.keys()
    for path, data in kimi.items():
        assert os.readlink(snapshot / path) == f"../../blobs/{blob_name(path, data)}"
    assert python_client(
        f"print(snapshot_download('{NAME}', local_files_only=True))\n"
        "found = scan_cache_dir()\n"
        "print(found.warnings, [(r.repo_id, list(r.refs), r.nb_files) for r in found.repos])"
    ) == [str(snapshot), f"[] [('{NAME}', ['main'], {len(kimi)})]"]


def test_download_of_the_python_client_is_completed_and_used(use, hub, kimi, cache, python_client):
    python_client(f"snapshot_download('{NAME}', ignore_patterns='generation_config.json')")
    assert "lacks generation_config.json" in use(HF_HUB_OFFLINE="1").stderr
    snapshot = cache / "snapshots" / hub.commit
    hub.publish(changed(kimi, SHARD))
    hub.requests.clear()
    use()
    assert (snapshot / "generation_config.json").exists()
    assert (cache / "refs" / "main").read_text() == snapshot.name
    assert hub.sent() == 0
    hub.requests.clear()
    use()
    assert hub.requests == []


def test_only_pull_updates_a_cached_model(use, pull, in_use, hub, kimi):
    use()
    old = in_use()
    hub.publish(newer := changed(kimi, SHARD))
    hub.requests.clear()
    use()
    assert hub.requests == []

    new = pull()
    assert in_use() == new != old
    assert (contents(new), contents(old)) == (newer, kimi)
    assert hub.sent() < 1.2 * len(kimi[SHARD])
    hub.requests.clear()
    assert pull() == new
    assert hub.sent() == 0


def test_interrupted_update_leaves_the_old_revision_and_resumes(pull, in_use, hub, kimi, cache):
    old = pull()
    hub.publish(newer := changed(kimi, SHARD))
    hub.faults[SHARD] = ["cut", 403]
    assert f"{NAME}/{SHARD}: the hub answered HTTP 403" in pull(status=1)
    assert in_use() == old
    assert (cache / "refs" / "main").read_text() == old.name
    partial = cache / "blobs" / f"{blob_name(SHARD, newer[SHARD])}.incomplete"
    half = len(newer[SHARD]) // 2
    assert partial.read_bytes() == newer[SHARD][:half]

    assert contents(pull()) == newer
    assert (hub.requests[-1].start, hub.requests[-1].sent) == (half, len(newer[SHARD]) - half)
    assert not partial.exists()


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [([503, 429], True), (["cut", "cut"], True), (["cut"], False), (["stall"], True)],
)
def test_passing_trouble_is_retried(pull, hub, kimi, faults, ranges):
    hub.faults[SHARD], hub.ranges = list(faults), ranges
    assert contents(pull(HF_HUB_DOWNLOAD_TIMEOUT=1 if "stall" in faults else None)) == kimi
    assert hub.faults[SHARD] == []


@pytest.mark.parametrize(("path", "kind"), [(SHARD, "SHA-256"), ("tiktoken.model", "SHA-1")])
def test_corrupted_download_is_discarded(pull, hub, kimi, cache, path, kind):
    hub.faults[path] = ["flip"]
    assert f"{NAME}/{path}: the download does not match its {kind} hash" in pull(status=1)
    assert not list(cache.glob(f"blobs/{blob_name(path, kimi[path])}*"))
    assert not (cache / "snapshots").exists()
    assert contents(pull()) == kimi


@pytest.mark.parametrize(("suffix", "size"), [(".incomplete", 9), (".incomplete", 10**7), ("", 9)])
def test_pull_repairs_a_damaged_blob(pull, kimi, cache, suffix, size):
    pull()
    blob = cache / "blobs" / blob_name(SHARD, kimi[SHARD])
    blob.unlink()
    Path(f"{blob}{suffix}").write_bytes(b"x" * size)
    assert contents(pull()) == kimi


def test_download_waits_for_another_programs_lock(synod, env, hub, kimi, cache):
    name = blob_name(SHARD, kimi[SHARD])
    lock = cache.parent / ".locks" / cache.name / f"{name}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        command = [synod.path, "pull", NAME]
        process = subprocess.Popen(command, env=whole_environment(env), stderr=subprocess.PIPE)
        assert any(b"waiting for another program" in line for line in process.stderr)
        (cache / "blobs").mkdir(parents=True, exist_ok=True)
        (cache / "blobs" / name).write_bytes(kimi[SHARD])
    process.communicate()
    assert process.returncode == 0
    assert hub.sent(SHARD) < len(kimi[SHARD]) / 10


def test_full_disk_is_noticed_first(pull, hub, kimi, cache, tmp_path):
    size = shutil.disk_usage(tmp_path).total * 2
    hub.listing[SHARD] = {"size": size, "lfs": {"oid": "0" * 64, "size": size}}
    message = pull(status=1)
    assert "of disk space" in message and "HF_HOME" in message
    assert not cache.exists()


def test_unsupported_model_is_refused_before_its_weights(pull, use, hub, kimi, cache):
    hub.publish(kimi | {"config.json": kimi["config.json"].replace(b'kimi_k2"', b'unheard"')})
    assert "unheard" in pull(status=1)
    assert "unheard" in use(status=1).stderr
    assert hub.sent(SHARD) < len(kimi[SHARD]) / 10
    assert not cache.exists()


def test_repository_that_lacks_weights(pull, hub, kimi):
    hub.publish({path: data for path, data in kimi.items() if path != SHARD})
    assert f"{NAME}/{SHARD}: the file is missing from the repository" in pull(status=1)
    hub.publish({"config.json": b"{}", "pytorch_model.bin": b"pickle"})
    assert "neither config.json with safetensors weights, nor a GGUF" in pull(status=1)


def test_repository_without_a_tokenizer_is_announced(synod, env, hub, kimi):
    hub.publish({path: data for path, data in kimi.items() if path != "tiktoken.model"})
    assert "cannot read text" in synod("pull", NAME, env=env).stderr


def test_inspect_reads_headers_alone(synod, env, hub, kimi, ggufs, cache, tmp_path):
    hub.publish(files := kimi | ggufs | {"broken-Q5_K_M.gguf": b"GGUF"})
    variants = json.loads(synod("inspect", NAME, "--json", env=env).stdout)["variants"]
    assert {v["name"]: (v["supported"], v["download_bytes"]) for v in variants} == {
        "safetensors": (True, sum(map(len, kimi.values()))),
        "Q5_K_M": (False, 4),
        "UD-Q4_0": (True, sum(len(data) for path, data in ggufs.items() if "UD-" in path)),
        "Q8_0": (True, len(ggufs["petit modèle #1-Q8_0.gguf"])),
    }
    assert hub.sent() < sum(map(len, files.values())) / 20
    assert not cache.exists()

    local = json.loads(synod("inspect", checkpoints.write("kimi", tmp_path), "--json").stdout)
    for key in ["tensors", "file_bytes", "weights", "bytes_by_format"]:
        assert variants[0][key] == local[key]


def test_inspect_says_which_variants_run_and_fit(synod, env, hub, kimi, ggufs):
    unheard = kimi | {"config.json": kimi["config.json"].replace(b'kimi_k2"', b'unheard"')}
    hub.publish(unheard | ggufs)
    variants = json.loads(synod("inspect", NAME, "--json", "-c", 64, env=env).stdout)["variants"]
    needs = {v["name"]: v["plan"]["memory_bytes"] for v in variants if v["supported"]}
    small, large = sorted(needs, key=needs.get)

    def inspect(ram):
        text = synod("inspect", NAME, "-c", 64, "--ram", ram, env=env).stdout
        return {line.split()[0]: line for line in text.splitlines()}

    lines = inspect(needs[small])
    assert lines.keys() == {"safetensors", "Q8_0", "UD-Q4_0"}
    assert "not supported: " in lines["safetensors"] and "'unheard'" in lines["safetensors"]
    assert " supported; " in lines[small] and lines[small].endswith(": fits")
    assert " supported; " in lines[large] and not lines[large].endswith(": fits")
    assert "the weights fit, but not a full context" in inspect(needs[small] - 1)[small]
    assert "paging from disk" in inspect(1000)[small]

    assert "Llama" in synod("inspect", f"{NAME}:Q8_0", env=env).stdout
    message = synod("inspect", f"{NAME}:safetensors", env=env, status=1).stderr
    assert "no variant is supported" in message and "'unheard'" in message


def test_model_that_will_not_fit_is_announced_before_its_download(use, hub, cache):
    assert "of memory" not in use().stderr
    shutil.rmtree(cache)
    hub.faults[SHARD] = [403]
    message = use(NAME, "--ram", "1M", status=1).stderr
    assert message.index("It will still run, slowly") < message.index("Downloading")
    message = use(NAME, "--ram", "100M", "-c", 100_000).stderr
    assert message.index("Its weights fit, but not a full context") < message.index("Downloading")


def test_text_commands_download_no_weights(read_text, use, hub, kimi, cache, tmp_path):
    assert read_text(NAME) == read_text(checkpoints.write("kimi", tmp_path / "local"))
    assert hub.sent() == 0
    assert not list(cache.glob("snapshots/*/*.safetensors"))
    assert "not found whole" in use(status=1, HF_HUB_OFFLINE="1").stderr

    use()
    assert contents(cache / "snapshots" / hub.commit) == kimi
    hub.requests.clear()
    read_text(NAME)
    assert hub.requests == []


def test_text_commands_read_a_ggufs_header_alone(read_text, hub, ggufs, cache, tmp_path):
    hub.publish(ggufs)
    for quant, case in [("Q8_0", "llama-gguf"), ("UD-Q4_0", "minimax-gguf")]:
        assert read_text(f"{NAME}:{quant}") == read_text(checkpoints.write(case, tmp_path / case))
    assert hub.sent() < sum(map(len, ggufs.values())) / 5
    assert not cache.exists()


def test_named_templates_come_with_the_model(pull, read_text, hub, kimi):
    names = ["default", "tool_use"]
    hub.publish(kimi | {f"additional_chat_templates/{name}.jinja": name.encode() for name in names})
    snapshot = pull()
    assert read_text(snapshot)[1] == "default"
    tools = [{"type": "function", "function": {"name": "look"}}]
    assert read_text(snapshot, tools=tools)[1] == "tool_use"


def test_choosing_a_quantization(pull, use, hub, ggufs):
    hub.publish(ggufs)
    for name, cause in [(NAME, "several variants"), (f"{NAME}:Q4_0", "no variant 'Q4_0'")]:
        message = pull(name, status=1)
        assert cause in message and f"{NAME}:Q8_0 (" in message and f"{NAME}:UD-Q4_0 (" in message
        assert "F16" not in message

    first = pull(f"{NAME}:ud-q4_0")
    assert first.name.startswith("model-00001-of-")
    assert contents(first.parent, "UD-Q4_0/").items() < ggufs.items()
    assert os.listdir(first.parent.parent) == ["UD-Q4_0"]
    assert f"{NAME}:UD-Q4_0" in use(f"{NAME}:Q8_0", status=1, HF_HUB_OFFLINE="1").stderr


def test_quantizations_that_share_a_name(pull, in_use, hub, ggufs):
    data = ggufs["petit modèle #1-Q8_0.gguf"]
    hub.publish({"chat-Q8_0.gguf": data, "base-Q8_0.gguf": data})
    assert f"{NAME}:base-Q8_0 (" in pull(f"{NAME}:Q8_0", status=1)
    for name in ["base-Q8_0", "chat-Q8_0"]:
        assert pull(f"{NAME}:{name}") == in_use(f"{NAME}:{name}")
        assert in_use(f"{NAME}:{name}").stem == name


def test_one_quantization_does_not_update_another(pull, use, in_use, hub, ggufs):
    hub.publish(ggufs)
    old = pull(f"{NAME}:Q8_0")
    hub.publish(changed(ggufs, old.name))
    use(f"{NAME}:UD-Q4_0")
    assert in_use(f"{NAME}:Q8_0") == old
    new = pull(f"{NAME}:Q8_0")
    assert in_use(f"{NAME}:Q8_0") == new != old


def test_snapshot_of_another_branch_is_not_used(pull, use, cache):
    pull()
    (cache / "refs" / "main").rename(cache / "refs" / "experiment")
    assert "not found whole" in use(status=1, HF_HUB_OFFLINE="1").stderr


def test_offline(pull, use, hub):
    assert "HF_HUB_OFFLINE" in use(status=1, HF_HUB_OFFLINE="true").stderr
    assert "HF_HUB_OFFLINE" in pull(status=1, HF_HUB_OFFLINE="1")
    assert hub.requests == []
    pull(HF_HUB_OFFLINE="0")


def test_token_goes_to_the_hub_alone(pull, hub, cache, tmp_path):
    hub.token = "hf_made_up"
    assert "gated" in pull(status=1)
    assert "hf_wrong" not in pull(status=1, HF_TOKEN="hf_wrong")
    assert "HF_TOKEN: " in pull(status=1, HF_TOKEN="two\nlines")
    pull(HF_TOKEN=hub.token)
    assert {request.authorization for request in hub.requests if request.storage} == {None}

    shutil.rmtree(cache)
    (tmp_path / "home" / "token").write_text(f"{hub.token}\r\n", encoding="utf-8-sig")
    pull()


def test_unknown_repository(pull):
    assert "owner/typo: the hub answered HTTP 401. Check the name" in pull("owner/typo", status=1)
    assert "HTTP 404. It was not found" in pull("owner/typo", status=1, HF_TOKEN="hf_made_up")


def test_unreachable_hub(pull):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        message = pull(status=1, HF_ENDPOINT=f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert "cannot reach the hub" in message


def test_names_from_the_hub_stay_inside_the_cache(pull, hub, ggufs, tmp_path):
    data = ggufs["petit modèle #1-Q8_0.gguf"]
    for path in ["../../../../out.gguf", f"{tmp_path}/out.gguf"]:
        hub.publish({path: data})
        assert "no name for a file inside a repository" in pull(status=1)
    hub.publish({"in.gguf": data})
    hub.listing["in.gguf"] = {"lfs": {"oid": "../../../../out", "size": len(data)}}
    assert "no valid hash" in pull(status=1)
    hub.commit = "../../../../out"
    hub.revisions[hub.commit] = {"in.gguf": data}
    assert "not a model's description" in pull(status=1)
    assert list(tmp_path.iterdir()) == []


def test_place_of_the_cache(pull, hub, tmp_path):
    settings = {"HOME": tmp_path / "user", "HF_HOME": None, "HF_ENDPOINT": hub.url + "/"}
    for name, value, root in [
        ("HF_HOME", "", "user/.cache/huggingface/hub"),
        ("XDG_CACHE_HOME", tmp_path / "xdg", "xdg/huggingface/hub"),
        ("HF_HOME", "~/mes modèles", "user/mes modèles/hub"),
        ("HF_HUB_CACHE", tmp_path / "exact", "exact"),
    ]:
        settings[name] = value
        assert pull(**settings).parents[2] == tmp_path / root

    (tmp_path / "file").touch()
    assert "cannot write to the model cache" in pull(status=1, HF_HOME=tmp_path / "file")
