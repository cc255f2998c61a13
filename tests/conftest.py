"""Fixtures for the tests that run the built program."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from serving import Server

ROOT = Path(__file__).resolve().parent.parent
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Synod:
    """Runs the program: `synod("tokenize", model, "-f", file).stdout`."""

    def __init__(self, path):
        self.path = path

    def __call__(self, *args, stdin=None, env=None, status=0, cwd=None):
        """Asserts the exit status, unless that is None.

        `stdin` is text or bytes. `env` changes this process's environment, and a value of None
        removes a variable. The output is decoded as UTF-8 with its line ends unchanged.
        """
        changed = {**os.environ, **(env or {})}
        result = subprocess.run(
            [self.path, *map(str, args)],
            input=stdin.encode() if isinstance(stdin, str) else stdin or b"",
            env={name: str(value) for name, value in changed.items() if value is not None},
            cwd=cwd,
            capture_output=True,
            timeout=900,
            check=False,
        )
        result.stdout = result.stdout.decode()
        result.stderr = result.stderr.decode(errors="backslashreplace")
        if status is not None:
            assert result.returncode == status, result.stderr
        return result


@pytest.fixture(scope="session", autouse=True)
def no_settings_of_this_machine(tmp_path_factory):
    """Hides its configuration files and variables from every program that a test starts."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("SYNOD_", "LLAMA_")) and name != "SYNOD_BIN":
                patch.delenv(name)
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("settings")))
        patch.setenv("SYNOD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SYNOD_SYSTEM_CONFIG", os.devnull)
        yield


@pytest.fixture(scope="session")
def synod():
    path = Path(os.environ.get("SYNOD_BIN") or ROOT / "build" / "bin" / "synod").resolve()
    if not path.is_file():
        pytest.fail(f"{path} is missing: run scripts/build")
    return Synod(path)


@pytest.fixture
def serve(synod):
    """Starts `synod serve` with the given arguments, until the test ends: see serving.py."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Server(synod, *args, **options))


@pytest.fixture(scope="session")
def shared_data():
    """Third-party data, which lives beside the repository."""
    path = ROOT.parent / "shared" / "data"
    if not path.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"third-party test data is not at {path}")
    return path


@pytest.fixture(scope="session")
def smollm():
    """The folder of a small real chat model, in the Hugging Face cache."""
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"])
    except Exception as error:  # the hub's client has no common base for its network errors
        pytest.skip(f"cannot download {SMOLLM}: {error}")
    return Path(folder)
