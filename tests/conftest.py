import json
import os
import shutil
import signal
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from matrix.cli.main import run

ROOT = Path(__file__).parent.parent
TOOLS = (ROOT / ".tools/node_modules/.bin", ROOT / ".tools/conda/bin")

# A shell's `&` starts pytest with Ctrl-C ignored, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _state_home(tmp_path_factory):
    """Keep the notes of the latest submissions out of the developer's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True, scope="session")
def _no_kubernetes(tmp_path_factory):
    """A missing submission is looked for with kubectl, which must not reach a real cluster."""
    os.environ["KUBECONFIG"] = str(tmp_path_factory.mktemp("kube") / "no-config")
    os.environ.pop("KUBERNETES_SERVICE_HOST", None)


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def jobmatrix(capsys, tmp_path, monkeypatch):
    """Run a command line in this process, from an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")

    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return invoke


@pytest.fixture
def write(tmp_path):
    """Write dedented text to a file in the test's directory."""

    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write_file


@pytest.fixture(scope="session")
def require():
    """The path of an outside program. Without it a test skips, except under CI, where it fails."""
    extra = [Path(sys.executable).parent, *TOOLS, "/usr/sbin"]
    search_path = os.pathsep.join([*map(str, extra), os.environ["PATH"]])

    def find(program):
        if path := shutil.which(program, path=search_path):
            return path
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        return stop(f"{program} is not installed")

    return find
