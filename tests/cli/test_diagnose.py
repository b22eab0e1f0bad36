import gzip
import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from matrix import solve
from matrix.cli import log_files
from matrix.plan.measurements.file import load_evidence
from matrix.plan.spec.load import load_spec
from tests.plan.measurements.test_key import line_of
from tests.run.logs.samples import TIME_LIMIT, megatron, nanogpt, new_oom, old_oom, own

SPEC = """
    name: demo
    model: bert-large
    trainer: nvidia-bert
    node_types:
      DGX1: {nodes: [1, 4, 16]}
      DGX2: {nodes: [4]}
    phases:
      - {name: "1", seq_len: 128, global_batch: 65536, lr: 6e-3, steps: 100, max_micro_batch: 16}
      - {name: "2", seq_len: 512, global_batch: 32768, lr: 4e-3, steps: 100, max_micro_batch: 4}
"""
NAME = "demo--DGX1_4x8x16x128"
FILE = Path("spec.measurements.yaml")
OOM = old_oom("2.00 GiB", "15.78 GiB", "14.00 GiB", "1.00 GiB", "14.10 GiB")
COMMAND = [sys.executable, "-m", "matrix", "diagnose"]


def jobs():
    return solve(load_spec("spec.yaml")).jobs


@pytest.fixture
def log(jobmatrix, write):
    """Write the spec, and give a function that writes the log of one of its jobs."""
    write("spec.yaml", SPEC)

    def write_log(name, text, index=1):
        Path(name).write_text(f"{line_of(jobs()[index])}\n{text}")
        return name

    return write_log


@pytest.fixture
def record(jobmatrix):
    return lambda *arguments: jobmatrix("diagnose", *arguments, "--record", "spec.yaml")


def test_json_has_each_finding_with_its_place_and_figures(jobmatrix, log, write):
    Path("b.gz").write_bytes(gzip.compress((own([9, 2, 2]) + TIME_LIMIT).encode()))
    write("c.log", "hello")
    result = jobmatrix("diagnose", log("a.log", OOM), "b.gz", "c.log", "--format", "json")
    oom, limit, speed = result.json["findings"]
    assert [oom[key] for key in ("kind", "file", "line", "job")] == ["oom", "a.log", 2, NAME]
    assert (limit["kind"], limit["line"], speed["step_s"]) == ("time-limit", 4, 2)
    assert (result.status, result.err.split(":")[:2]) == (0, ["c.log", " nothing recognisable"])


def test_text_says_what_to_change(jobmatrix, log):
    out = jobmatrix("diagnose", log("a.log", OOM)).out
    assert "a.log:2: oom: PyTorch ran out of GPU memory asking for 2.00 GiB" in out
    assert "from 16 to 8; with 256 gradient steps the global batch stays 65,536" in out


def test_a_runners_echo_of_the_generated_script_is_no_finding(jobmatrix, log):
    pipeline = jobmatrix("render", "spec.yaml").out
    out = jobmatrix("diagnose", log("a.log", pipeline)).out
    assert out.startswith(f"a.log: job {NAME}\na.log: nothing recognisable")


def test_a_log_cannot_command_the_terminal(jobmatrix, log):
    text = Path(log("a.log", OOM)).read_text().replace(NAME, "a\x1b]0;b\x07\x9b")
    Path("a.log").write_text(text)
    assert jobmatrix("diagnose", "a.log").out.replace("\n", "").isprintable()


def test_after_a_failure_the_micro_batch_is_smaller_and_the_global_batch_the_same(log, record):
    before = jobs()
    assert record(log("a.log", OOM)).status == 0
    assert [job.micro_batch for job in jobs()] == [8, 8, 8, 16, 4, 4, 4, 4]
    assert [job.global_batch for job in jobs()] == [job.global_batch for job in before]
    record(log("b.log", OOM))
    assert jobs()[1].micro_batch == 4


def test_a_sharded_failure_also_lowers_the_job_on_more_nodes(log, record, write):
    sharded = "trainer: megatron\n    training: {precision: mixed-fp16, sharding: zero1}"
    write("spec.yaml", SPEC.replace("trainer: nvidia-bert", sharded))
    assert [job.micro_batch for job in jobs()[:3]] == [16, 16, 16]
    record(log("a.log", OOM))
    assert [job.micro_batch for job in jobs()[:3]] == [8, 8, 8]


def test_each_layout_after_a_failure_takes_less_memory(jobmatrix, record, write):
    spec = jobmatrix("init", "llama2-7b").out
    write("spec.yaml", re.sub(r"  DGXH100.*\n", "", spec).replace("16, 32, 64, 128", "16"))
    taken, (job,) = [], jobs()
    for attempt in range(5):
        taken.append(job.memory.total_gib)
        result = record(write("a.log", f"attempt {attempt}\n{new_oom()}"), "--job", job.name)
        before, (job,) = job, jobs()
        assert ("instead" in result.err) == (job.training != before.training)
    assert all(later < earlier - 1 for earlier, later in pairwise(taken)), taken


def test_render_follows_a_recorded_failure(jobmatrix, log, record):
    assert NAME in jobmatrix("render", "spec.yaml").out
    assert "gets micro batch 8 and 256 gradient steps" in record(log("a.log", OOM)).err
    pipeline = jobmatrix("render", "spec.yaml").out
    assert NAME not in pipeline
    assert "demo--DGX1_4x8x8x256" in pipeline


def test_without_a_model_a_failure_lowers_its_own_phase(log, record, write):
    bare = SPEC.replace("model: bert-large", "").replace("seq_len: 128,", "")
    write("spec.yaml", bare.replace("seq_len: 512,", ""))
    record(log("a.log", OOM, index=5))
    assert [job.micro_batch for job in jobs()] == [16, 16, 16, 16, 2, 2, 2, 4]


def test_a_pinned_micro_batch_that_ran_out_is_an_error(jobmatrix, log, record, write):
    write("spec.yaml", SPEC.replace("max_micro_batch", "micro_batch"))
    assert "now gives no such job" in record(log("a.log", OOM)).err
    result = jobmatrix("render", "spec.yaml")
    assert result.status == 1
    assert "ran out of memory" in result.err
    assert record("a.log").status == 0


def test_plan_shows_measured_and_calibrated(jobmatrix, log, record):
    names = [job.name for job in jobs()]
    record(log("a.log", own([60, 20, 20, 20], " reserved_gib=10")))
    planned = jobmatrix("plan", "spec.yaml", "--format", "json").json["jobs"]
    bases = [job["speed"]["basis"] for job in planned]
    assert bases == ["calibrated", "measured", "calibrated", *5 * ["estimated"]]
    assert (planned[1]["speed"]["step_s"], planned[1]["memory"]["reserved_gib"]) == (20, 10)
    assert [job["name"] for job in planned] == names


def test_a_recorded_speed_changes_no_layout(log, record, write):
    auto = "trainer: megatron\n    training: {precision: mixed-fp16, tp: auto, recompute: auto}"
    spec = SPEC.replace("trainer: nvidia-bert", auto).replace(", max_micro_batch: 16", "")
    write("spec.yaml", spec)
    before = [(job.name, job.training) for job in jobs()]
    record(log("a.log", own([1e4] * 4)), log("b.log", own([20] * 4), index=0))
    assert jobs()[1].speed.basis == "measured"
    assert [(job.name, job.training) for job in jobs()] == before


@pytest.mark.parametrize("trainer", ["nvidia-bert", "nvidia-bert-tf"])  # whose names hold no batch
@pytest.mark.parametrize("by_name", [False, True])
def test_recording_twice_changes_nothing(log, record, write, trainer, by_name):
    write("spec.yaml", SPEC.replace("nvidia-bert", trainer))
    arguments = [log("a.log", OOM)]
    if by_name:
        arguments = [write("a.log", OOM), "--job", jobs()[1].name]
    record(*arguments)
    once = FILE.read_bytes(), FILE.stat().st_ino
    again = record(*arguments)
    assert (again.status, again.err.split(" in ")[0]) == (0, "already recorded")
    assert (FILE.read_bytes(), FILE.stat().st_ino) == once
    assert jobs()[1].micro_batch == 8


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [("bert-large", "bert-base", "model was bert-24x1024"), ("128", "256", "seq_len was 128")],
)
def test_a_log_from_before_a_change_is_not_the_new_jobs(log, record, write, old, new, hint):
    log("a.log", OOM)
    write("spec.yaml", SPEC.replace(old, new))
    result = record("a.log", "--job", NAME)
    assert "not recorded" in result.err
    assert hint in result.err
    assert not FILE.exists()


def test_a_log_of_no_known_job_does_not_stop_the_others(log, record, write):
    result = record(write("bare.log", OOM), "missing.log", log("a.log", own([20, 20])))
    assert result.status == 2
    assert "--job NAME" in result.err
    assert "missing.log: error: no such file" in result.err
    assert [each.step_s for each in load_evidence(Path("spec.yaml")).records] == [20]


def test_the_job_must_be_one_and_be_the_logs_own(log, record):
    log("a.log", OOM)
    assert f'did you mean "{NAME}"' in record("a.log", "--job", NAME + "0").err
    assert "the log is of" in record("a.log", "--job", "demo--DGX1").err
    log("b.log", Path("a.log").read_text(), index=0)
    assert "b.log:2: error: a second job starts here" in record("b.log").err
    assert not FILE.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.log", "--record", "bert"], "ships with jobmatrix"),
        (["a.log", "--max-slowdown", "10%"], "needs the job's spec"),
        (["a.log", "--spec", "spec.yaml", "--max-slowdown", "0.1"], "may mean 0.1% or 10%"),
        (["a.log", "--spec", "spec.yaml", "--max-slowdown", "-1%"], "below 0"),
        (["a.log", "--spec", "spec.yaml", "--record", "spec.yaml"], "leave out --spec"),
        (["empty"], "no job's log is here"),
        (["a.zip"], "zip archive"),
    ],
)
def test_wrong_usage(jobmatrix, log, arguments, message):
    log("a.log", own([20, 20]))
    Path("empty").mkdir()
    Path("a.zip").write_bytes(b"PK\x03\x04")
    result = jobmatrix("diagnose", *arguments)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("text", "status"),
    [(own([22] * 4), 0), (own([10] * 4), 0), (own([22.1] * 4), 1), ("crashed", 1), (OOM, 1)],
)
@pytest.mark.parametrize("spec", [["--spec", "spec.yaml"], []])
def test_max_slowdown(jobmatrix, log, record, text, status, spec):
    record(log("a.log", own([20] * 4)))
    before = FILE.read_bytes()
    result = jobmatrix("diagnose", log("b.log", text), "--max-slowdown", "10%", *spec)
    assert result.status == status
    assert FILE.read_bytes() == before


def test_a_slow_run_becomes_the_record_only_when_accepted(log, record):
    first = record(log("a.log", own([20] * 4)), "--max-slowdown", "10%")
    assert (first.status, jobs()[1].speed.step_s) == (0, 20)
    assert "no record to compare with yet" in first.err
    for _ in range(2):
        result = record(log("b.log", own([30] * 4)), "--max-slowdown", "10%")
        assert (result.status, jobs()[1].speed.step_s) == (1, 20)
        assert "50.0% slower than its record" in result.err
    record("b.log")
    assert jobs()[1].speed.step_s == 30


def test_many_at_once_lose_nothing(log):
    logs = [log(f"{index}.log", own([index + 101] * 4), index) for index in range(6)]
    running = [subprocess.Popen([*COMMAND, n, "--record", "spec.yaml"]) for n in logs]
    assert [process.wait() for process in running] == 6 * [0]
    assert [job.speed.step_s for job in jobs()[:6]] == [101, 102, 103, 104, 105, 106]
    assert not list(Path().glob(".*"))


def test_an_interrupted_write_leaves_the_file_whole(log, record, monkeypatch):
    record(log("a.log", own([20] * 4)))
    before = FILE.read_bytes()

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    assert record(log("b.log", OOM)).status == 130
    assert FILE.read_bytes() == before
    assert not list(Path().glob(".*"))


def test_a_damaged_file_is_never_overwritten(log, record):
    log("a.log", OOM)
    FILE.write_text("version: 3\n")
    assert record("a.log").status == 2
    assert FILE.read_text() == "version: 3\n"


def test_standard_input():
    data = gzip.compress(OOM.encode())
    result = subprocess.run([*COMMAND, "-"], input=data, capture_output=True, check=True)
    assert result.stdout.startswith(b"-:1: oom:")


def test_progress_goes_to_standard_error_once_a_log_proves_long(jobmatrix, log, monkeypatch):
    assert jobmatrix("diagnose", log("a.log", OOM)).err == ""
    monkeypatch.setattr(log_files, "QUIET_S", 0)
    assert jobmatrix("diagnose", "a.log").err == "reading a.log: 0 MB, 100%\n"


@pytest.mark.parametrize("steps", [megatron([0.1] * 9, global_batch=64), nanogpt([0.1] * 9)])
def test_steps_of_another_global_batch_are_not_the_jobs_speed(log, record, steps):
    result = record(log("a.log", steps))
    assert "not the job's 65,536" in result.out
    assert "not recorded" in result.err
    assert not FILE.exists()
    record(log("b.log", megatron([20] * 9, global_batch=65536, lr=6e-3)))
    assert jobs()[1].speed.step_s == 20
    assert record("a.log", "--max-slowdown", "10%").status == 1


def test_part_of_a_jobs_name_gets_the_whole_as_a_hint(log, record, write):
    result = record(write("a.log", OOM), "--job", "DGX1_4x8x16")
    assert (result.status, f'did you mean "{NAME}"' in result.err) == (2, True)
