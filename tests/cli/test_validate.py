import io
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from tests.conftest import ROOT
from tests.matrices import SOUND, bert, job

BROKEN = bert(changes={"bert--DGX1": {"BATCHSIZE": 4096}, "bert--DGX2": {"LR": "6e-4"}})


@pytest.fixture
def stdin(monkeypatch):
    return lambda text: monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode()))
    )


@pytest.mark.parametrize(
    ("text", "flags", "status"),
    [
        (SOUND, [], 0),
        (bert(head=""), [], 0),
        (bert(head=""), ["--strict"], 1),
        (BROKEN, [], 1),
        (BROKEN, ["--ignore", "global-batch, learning-rate"], 0),
        ("lint: {script: x}", [], 1),
        ("a: [", [], 2),
        (SOUND, ["--trainer", "jax"], 2),
        (SOUND, ["--gpus-per-node", "0"], 2),
        (SOUND, ["--spec", "nowhere.yaml"], 2),
        (SOUND, ["--ignore", "everything"], 2),
    ],
)
def test_exit_status(jobmatrix, write, text, flags, status):
    assert jobmatrix("validate", write("ci.yml", text), *flags).status == status


def test_json_has_the_same_keys_for_a_job_that_cannot_be_read(jobmatrix, write):
    write("ci.yml", SOUND + job("bad", BATCHSIZE="x", GRADIENT_STEPS=1, LR="1e-3"))
    result = jobmatrix("validate", "ci.yml", "--format", "json")
    sound, bad = result.json["jobs"]
    assert (result.status, [*sound]) == (1, [*bad])
    assert (sound["global_batch"], bad["global_batch"], bad["dp"]) == (512, None, 8)
    assert (
        result.json["problems"][0].items()
        >= {"file": "ci.yml", "line": 14, "column": 16, "job": "bad"}.items()
    )


def test_code_quality(jobmatrix, write):
    def issues(text):
        write("ci/jobs.yml", text)
        return jobmatrix("validate", "./ci/jobs.yml", "--format", "codequality").json

    first, moved = issues(BROKEN), issues("# a new line\n" + BROKEN)
    assert (first[0]["severity"], first[0]["location"]) == (
        "major",
        {"path": "ci/jobs.yml", "lines": {"begin": 17}},
    )
    assert len({issue["fingerprint"] for issue in first + moved}) == len(first) == 2


def test_github_annotations(jobmatrix, write):
    script = "torchrun --nproc_per_node 8 a.py --micro-batch-size '5%\n::x' --global-batch-size 8"
    write("runs/a,b.sh", f"{script}\n")
    write(
        "runs/c.sh", "torchrun --nproc_per_node 8 c.py --micro-batch-size 2 --global-batch-size 8"
    )
    result = jobmatrix("validate", "runs/a,b.sh", "runs/c.sh", "--format", "github")
    note, error = result.out.splitlines()
    assert note.startswith("::notice file=runs/a%2Cb.sh,line=1,")
    assert '"5%25\\n::x"' in note
    assert error.startswith(
        "::error file=runs/c.sh,line=1,col=75,endColumn=75,title=jobmatrix%3A batch-split::--global"
    )
    assert result.status == 1


def test_junit(jobmatrix, write):
    write("ci.yml", BROKEN + job('"<a> & \\e[31m"', BATCHSIZE=0, GRADIENT_STEPS=1, LR=1))
    suite = ElementTree.fromstring(jobmatrix("validate", "ci.yml", "--format", "junit").out)[0]
    assert (suite.get("tests"), suite.get("failures")) == ("15", "3")
    assert suite[0].find("failure").get("type") == "global-batch"


def test_a_file_cannot_command_the_terminal(jobmatrix, write):
    result = jobmatrix("validate", write("ci.yml", job(BATCHSIZE="\\e[2J", GRADIENT_STEPS=1, LR=1)))
    assert "x1b[2J" in result.out
    assert "\x1b" not in result.out + result.err


def test_fix_writes_once(jobmatrix, write):
    path = write("ci.yml", BROKEN)
    assert jobmatrix("validate", path, "--fix", "--unsafe-fixes").status == 0
    assert path.read_text() == bert()
    before = path.stat().st_ino
    assert "fixed" not in jobmatrix("validate", path, "--fix", "--unsafe-fixes").err
    assert path.stat().st_ino == before


def test_a_read_only_file_stays_whole(jobmatrix, write):
    path = write("ci.yml", BROKEN)
    path.chmod(0o444)
    result = jobmatrix("validate", path, "--fix", "--unsafe-fixes")
    assert (result.status, path.read_text(), result.err.count("\n")) == (2, BROKEN, 1)


@pytest.mark.parametrize("end", ["\n", ""])
def test_the_diff_applies(jobmatrix, write, require, end):
    path = write(
        "ci.yml",
        bert(changes={"bert--DGX2_64x16x8x4": {"LR": 1}, "bert--DGX1": {"LR": 1}}).rstrip() + end,
    )
    result = jobmatrix("validate", "ci.yml", "--diff", "--unsafe-fixes")
    assert (result.status, 'LR: "1"' in path.read_text()) == (1, True)
    subprocess.run([require("git"), "apply", "-p0"], input=result.out, text=True, check=True)
    assert path.read_text() == bert().rstrip() + end


def test_standard_input(jobmatrix, write, stdin):
    stdin(BROKEN)
    result = jobmatrix("validate", write("ci.yml", SOUND), "-")
    assert result.out.startswith("<stdin>:17:16: error: global batch is 32,768")
    assert "15 training jobs: 2 errors; --unsafe-fixes repairs 2" in result.err
    stdin(BROKEN)
    assert jobmatrix("validate", "-", "--fix", "--unsafe-fixes").out == bert()


def test_the_hooks_run(jobmatrix, write):
    hooks = {
        hook["id"]: hook for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    }
    validate, render = (
        hooks[f"jobmatrix-{name}"]["entry"].split()[1:] for name in ("validate", "render")
    )
    assert jobmatrix(*validate, write(".gitlab-ci.yml", BROKEN)).status == 1
    assert jobmatrix(*render, "bert", "-o", "bert.yml").status == 1
    jobmatrix("render", "bert", "-o", "bert.yml")
    assert jobmatrix(*render, "bert", "-o", "bert.yml").status == 0
