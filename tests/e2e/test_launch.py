"""`synod launch`, with stand-ins for the clients that report how they were started."""

import json
import socket
import subprocess
import sys
import tomllib

import pytest

import checkpoints
from serving import Server

NAME = 'it\'s a "model" $HOME'
KEY = "se'same"
HALF_AN_HOUR = 30 * 60 * 1000
STAND_IN = f"""#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]))
sys.exit(7)
"""


@pytest.fixture(scope="module")
def server(synod, tmp_path_factory):
    folder = tmp_path_factory.mktemp("launch")
    model = checkpoints.write("llama", folder / "tiny")
    preset = folder / "models.ini"
    preset.write_text(f"[big]\nmodel = {model}\nc = 256\n[small one]\nmodel = {model}\nc = 64\n")
    with Server(synod, "--models-preset", preset, "-a", NAME, "--api-key", KEY) as server:
        yield server


@pytest.fixture
def env(server, tmp_path):
    """The server is found through the same file that could have set it up."""
    for client in ("claude", "codex", "opencode"):
        (tmp_path / client).write_text(STAND_IN)
        (tmp_path / client).chmod(0o755)
    (tmp_path / "synod").mkdir()
    (tmp_path / "synod" / "config.ini").write_text(
        f"host = 0.0.0.0\nport = {server.port}\napi-key = {KEY}\n[small one]\nmodel = x\n"
    )
    return {"PATH": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}


def launch(synod, env, *args):
    arguments, variables = json.loads(synod("launch", *args, env=env, status=7).stdout)
    assert not any(KEY in argument for argument in arguments)
    return arguments, variables


def test_claude(synod, server, env):
    env["ANTHROPIC_API_KEY"] = "the user's own"
    arguments, variables = launch(synod, env, "claude", "--", "-p", "two words", "--help")
    assert arguments[2:] == ["-p", "two words", "--help"]
    wanted = {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": "",
        "ANTHROPIC_MODEL": NAME,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "256",
    }
    assert arguments[0] == "--settings"
    for source in (variables, json.loads(arguments[1])["env"]):
        assert {name: source[name] for name in wanted} == wanted
        assert int(source["API_TIMEOUT_MS"]) > HALF_AN_HOUR
    assert variables["ANTHROPIC_AUTH_TOKEN"] == KEY


def test_codex(synod, server, env):
    arguments, variables = launch(synod, env, "codex")
    assert set(arguments[::2]) == {"-c"}
    config = tomllib.loads("\n".join(arguments[1::2]))
    provider = config["model_providers"][config["model_provider"]]
    assert (config["model"], config["model_context_window"]) == (NAME, 256)
    assert (provider["base_url"], variables[provider["env_key"]]) == (f"{server.url}/v1", KEY)
    assert provider["stream_idle_timeout_ms"] > HALF_AN_HOUR


def test_opencode_with_a_chosen_model_and_settings_of_the_user(synod, server, env):
    env["OPENCODE_CONFIG_CONTENT"] = '{"share": "disabled"}'
    _, variables = launch(synod, env, "opencode", "-m", "small one", "--url", f"{server.url}/v1/")
    config = json.loads(variables["OPENCODE_CONFIG_CONTENT"])
    provider = config["provider"]["synod"]
    assert (config["model"], config["share"]) == ("synod/small one", "disabled")
    assert provider["models"]["small one"]["limit"]["context"] == 64
    assert provider["options"]["baseURL"] == f"{server.url}/v1"
    assert variables[provider["options"]["apiKey"].removeprefix("{env:")[:-1]] == KEY


@pytest.mark.parametrize("client", ["claude", "codex", "opencode"])
def test_the_printed_command_does_the_same(synod, env, client):
    rest = ["--", "$(exit) `exit` 'a'\n", ""]
    arguments, variables = launch(synod, env, client, *rest)
    command = synod("launch", client, "--print", *rest, env=env).stdout
    pasted = subprocess.run(["/bin/sh", "-c", command], env=env, capture_output=True)
    pasted_arguments, pasted_variables = json.loads(pasted.stdout)
    assert pasted_arguments == arguments
    names = [line.split("=")[0] for line in command.split(f"\n{client}")[0].splitlines()]
    assert names
    assert [pasted_variables[name] for name in names] == [variables[name] for name in names]


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_proxy_is_not_used(synod, env, closed_port):
    env |= {"http_proxy": f"http://127.0.0.1:{closed_port}", "no_proxy": "example.com"}
    _, variables = launch(synod, env, "codex")
    assert variables["NO_PROXY"] == variables["no_proxy"] == "example.com,127.0.0.1"


def test_errors(synod, env, closed_port, tmp_path):
    def error(*args, status=1):
        return synod("launch", *args, env=env, status=status).stderr

    assert "claude, codex, opencode" in error(status=2)
    assert "Unknown client 'vim'" in error("vim", status=2)
    assert "after --" in error("codex", "exec", status=2)
    assert "after --" in error("claude", "--resume", status=2)
    assert "not an address" in error("claude", "--url", "file:///", status=2)
    assert "synod serve" in error("claude", "--port", closed_port)
    assert "refused the key" in error("claude", "--api-key", "wrong")
    (tmp_path / "codex").unlink()
    assert "Codex is not installed" in error("codex")
