import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from matrix.cli.files import locked
from matrix.text.problem import InputError

HOLD = """
import pathlib, sys
from matrix.cli.files import locked
with locked(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


def test_no_update_is_lost(tmp_path):
    path = tmp_path / "count"
    path.write_text("0")

    def increment(_):
        with locked(path):
            path.write_text(str(int(path.read_text()) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(increment, range(200)))
    assert path.read_text() == "200"
    assert list(tmp_path.iterdir()) == [path]


def test_a_lock_ends_with_its_holder(tmp_path):
    path = tmp_path / "file"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="another process"), locked(path, wait_s=0.05):
            pass
        holder.kill()
    with locked(path, wait_s=0):
        pass
    assert list(tmp_path.iterdir()) == []


def test_a_place_that_cannot_be_written_is_one_error(tmp_path):
    (tmp_path / "plain").touch()
    with pytest.raises(InputError, match="cannot write"), locked(tmp_path / "plain" / "file"):
        pass
