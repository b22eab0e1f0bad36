import json
import os
import resource
import signal
import subprocess
import sys

import pytest

import matrix
from matrix.cli.main import COMMANDS

PROGRAM = [sys.executable, "-m", "matrix"]


def run(*arguments, **options):
    options = {"stdout": subprocess.PIPE, **options}
    return subprocess.run([*PROGRAM, *arguments], stderr=subprocess.PIPE, text=True, **options)


def test_the_version():
    assert run("--version").stdout == f"jobmatrix {matrix.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_page_has_an_example(jobmatrix, command):
    assert f"Example: jobmatrix {command}" in " ".join(jobmatrix(command, "--help").out.split())


def test_shell_completion():
    words = {
        "_JOBMATRIX_COMPLETE": "complete_bash",
        "COMP_WORDS": "jobmatrix render be",
        "COMP_CWORD": "2",
    }
    assert run(env={**os.environ, **words}).stdout.split() == ["bert"]


def test_every_public_name_resolves():
    assert all(callable(getattr(matrix, name)) for name in matrix.__all__)


def test_rendering_a_workload_imports_nothing_heavy():
    script = (
        "from matrix.cli.main import run; import sys; run(['render', 'bert']); print(*sys.modules)"
    )
    loaded = (
        subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    )
    assert {
        "jsonschema",
        "ruamel.yaml",
        "matrix.check.readers.gitlab",
        "matrix.run.logs",
    }.isdisjoint(loaded)


def test_the_starter_renders_as_it_is(jobmatrix, tmp_path):
    assert jobmatrix("init", "-o", "a.yaml").status == 0
    schema = (tmp_path / "a.yaml").read_text().splitlines()[0].partition("$schema=")[2]
    assert json.loads((tmp_path / schema).read_text()) == jobmatrix("schema").json
    result = jobmatrix("render", "a.yaml")
    assert (result.status, result.err) == (0, "")
    assert jobmatrix("init", "bert", "-o", "a.yaml").status == 2


def test_list(jobmatrix):
    text = jobmatrix("list").out
    for rows in jobmatrix("list", "--format", "json").json.values():
        assert all(row["name"] in text for row in rows)
    assert "DGX1" not in jobmatrix("list", "gpus").out


def test_a_closed_pipe_gives_one_line():
    reader, writer = os.pipe()
    os.close(reader)
    result = run("render", "bert", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (
        2,
        "error: cannot write the output: Broken pipe [output]\n",
    )


@pytest.mark.parametrize("command", ["--help", "render --help", "render bert"])
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_an_output_that_cannot_be_written_gives_one_line(command, redirection):
    line = ["sh", "-c", f'"$@" {command} {redirection}', "sh", *PROGRAM]
    result = subprocess.run(line, capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "cannot write the output" in result.stderr


def test_messages_never_land_among_results_when_their_stream_is_closed():
    line = ["sh", "-c", '"$@" render nothing 2>&- <&-', "sh", *PROGRAM]
    result = subprocess.run(line, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")


@pytest.fixture
def committed(jobmatrix, tmp_path):
    jobmatrix("render", "bert", "--nodes", "1", "-o", "ci.yml")
    path = tmp_path / "ci.yml"
    before = path.read_bytes()
    yield path
    assert (path.read_bytes(), sorted(tmp_path.iterdir())) == (
        before,
        [tmp_path / ".jobmatrix", path],
    )


def test_a_write_that_runs_out_of_room_leaves_the_old_file(committed):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = run(
        "render",
        "bert",
        "-o",
        committed,
        preexec_fn=limit,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


def test_a_read_only_file_is_left_alone(jobmatrix, committed):
    committed.chmod(0o444)
    result = jobmatrix("render", "bert", "-o", committed)
    assert (result.status, len(result.err.splitlines())) == (2, 1)


def test_ctrl_c_in_the_middle_of_a_write(jobmatrix, committed, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    result = jobmatrix("render", "bert", "-o", committed)
    assert (result.status, result.err.strip()) == (130, "interrupted")


@pytest.mark.parametrize("command", ["fit", "mfu"])
def test_a_spec_is_not_taken_for_a_model(jobmatrix, command):
    jobmatrix("init", "-o", "a.yaml")
    result = jobmatrix(command, "a.yaml", "--gpu", "h100")
    assert (result.status, "a.yaml looks like a spec" in result.err) == (2, True)


def test_list_takes_a_singular(jobmatrix):
    assert jobmatrix("list", "gpu") == jobmatrix("list", "gpus")


def test_a_node_type_takes_one_line_of_a_small_terminal(jobmatrix, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert jobmatrix("list", "node-types").out.splitlines()[1].split()[:2] == ["DGX1", "8"]
