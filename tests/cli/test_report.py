import csv
import gzip
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from matrix import solve
from matrix.cli import log_files
from matrix.plan.measurements.file import load_evidence
from matrix.plan.spec.load import load_spec
from tests.conftest import ROOT
from tests.plan.measurements.test_key import line_of
from tests.run.logs.samples import attempt, new_oom, training, watchdog

SPEC = """
    name: demo
    model: gpt2
    trainer: generic
    node_types:
      DGX1: {nodes: [1, 2, 4]}
    phases:
      - {name: "1", seq_len: 1024, global_batch: 512, lr: 6e-4, steps: 20, micro_batch: 4}
"""
LOSSES = [5 - step / 10 for step in range(20)]
STEP_S = (4, 2.5, 2)
FILE = Path("spec.measurements.yaml")


def jobs(spec="spec.yaml"):
    return solve(load_spec(spec)).jobs


def save(job, text, name=None):
    path = Path("logs", name or f"{job.name}.log")
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{line_of(job)} sweep={job.variables.get('JOBMATRIX_SWEEP', '')}\n{text}")
    return path


def recorded_runs():
    return [run for record in load_evidence(Path("spec.yaml")).records for run in record.runs]


@pytest.fixture
def matrix(jobmatrix, write):
    """Three jobs, each with the log of a run that completed."""
    write("spec.yaml", SPEC)
    for job, step_s in zip(solved := jobs(), STEP_S, strict=True):
        save(job, attempt(training(LOSSES, step_s, suffix=" reserved_gib=9")))
    return solved


@pytest.fixture
def report(jobmatrix):
    def run(*flags, form="json"):
        return jobmatrix("report", "logs", "--spec", "spec.yaml", "--format", form, *flags)

    return run


def column(result, name):
    return [job[name] for job in result.json["jobs"]]


def blamed(result):
    return [(p["job"], p["rule"]) for p in result.json["problems"] if p["severity"] == "error"]


def test_the_figures_of_a_healthy_matrix(matrix, report):
    result = report()
    assert (result.status, result.json["problems"]) == (0, [])
    assert column(result, "name") == [job.name for job in matrix]
    assert column(result, "tokens_per_s") == pytest.approx([2**19 / s for s in STEP_S], rel=1e-5)
    assert column(result, "scaling_efficiency") == [1, 0.8, 0.5]
    assert column(result, "gpu_hours") == [8, 16, 32]
    first, planned = result.json["jobs"][0], matrix[0].speed
    names = ("status", "step_s", "loss", "steps", "peak_memory_gib", "change")
    assert [first[name] for name in names] == ["completed", 4, 3.1, 20, 9, None]
    assert first["estimated_gpu_hours"] == pytest.approx(planned.gpu_hours, rel=1e-5)
    assert first["mfu"] == pytest.approx(planned.mfu * planned.step_s / 4, rel=1e-5)


def test_the_logs_need_no_spec(matrix, report, jobmatrix):
    alone = jobmatrix("report", "logs", "--format", "json")
    for name in ("name", "status", "mfu", "scaling_efficiency", "loss_deviation"):
        assert column(alone, name) == column(report(), name)


def test_each_job_that_did_not_complete_is_named(matrix, report):
    save(matrix[0], attempt(training([*LOSSES[:5], *["nan"] * 15])))
    save(matrix[1], training(LOSSES[:5]) + watchdog(0))
    save(matrix[2], "").unlink()
    result = report()
    assert (result.status, column(result, "status")) == (1, ["diverged", "failed", "missing"])
    assert [rule for _, rule in blamed(result)] == ["nan", "nccl-timeout", "missing"]
    assert column(result, "loss")[0] is None


def test_a_job_that_was_given_another_batch_fails(matrix, report):
    path = Path(f"logs/{matrix[1].name}.log")
    text = path.read_text().replace("GLOBAL_BATCH=512", "GLOBAL_BATCH=256")
    path.write_text(text.replace("GRADIENT_STEPS=8", "GRADIENT_STEPS=4"))
    assert blamed(report()) == [(matrix[1].name, "batch-mismatch")]


def test_a_loss_that_departs_is_flagged_at_the_stated_tolerance(matrix, report):
    save(matrix[1], attempt(training([1.03 * loss for loss in LOSSES])))
    result = report()
    assert (result.status, blamed(result)) == (1, [(matrix[1].name, "loss")])
    assert "3.0% above" in result.json["problems"][0]["message"]
    assert "2% is allowed" in result.json["problems"][0]["message"]
    assert report("--loss-tolerance", "4%").status == 0


@pytest.mark.parametrize("in_one_file", [True, False])
def test_restarts_are_stitched_together(matrix, report, in_one_file):
    first = attempt(training(LOSSES[:12], 4), 1000, 2800, "time-limit next=restart")
    second = attempt(training(LOSSES[10:], 4, first=11), 5000, 5900)
    save(matrix[0], first + second if in_one_file else second)
    if not in_one_file:
        save(matrix[0], first, "zz.out")
    job = report().json["jobs"][0]
    names = ("status", "attempts", "steps", "gpu_hours", "loss_deviation")
    assert [job[name] for name in names] == ["completed", 2, 20, 6, 0]


def test_a_folder_may_hold_copies_archives_and_other_files(matrix, report):
    expected = report().json["jobs"]
    first = Path(f"logs/{matrix[0].name}.log")
    Path("logs/deep").mkdir()
    Path("logs/deep/copy.log.gz").write_bytes(gzip.compress(first.read_bytes()))
    Path("logs/pip.log").write_text("installed\n")
    Path("logs/notes.txt").write_text(new_oom())
    result = report()
    assert [{**job, "files": 0} for job in result.json["jobs"]] == [
        {**job, "files": 0} for job in expected
    ]
    assert "pip.log: note: left out" in result.err


def test_a_log_without_its_line_is_known_by_its_name(matrix, report):
    Path(f"logs/{matrix[0].name}.log").write_text(training(LOSSES, 4))
    assert column(report(), "status") == 3 * ["completed"]


def test_the_five_formats(matrix, report):
    save(matrix[2], training(LOSSES[:5], 2) + watchdog(0))
    results = {form: report(form=form) for form in ("table", "markdown", "csv", "junit", "json")}
    assert {result.status for result in results.values()} == {1}
    header, first, *_ = results["table"].out.splitlines()
    assert header.split()[:5] == ["job", "status", "steps", "step", "s"]
    assert first.split()[:4] == [matrix[0].name, "completed", "20", "4"]
    assert "3 jobs: 2 completed and 1 failed." in results["table"].out
    assert f"| `{matrix[2].name}` | failed | 5/20 |" in results["markdown"].out
    assert "timed out" in results["markdown"].out
    rows = list(csv.DictReader(results["csv"].out.splitlines()))
    assert [float(row["step_s"]) for row in rows] == column(results["json"], "step_s")
    cases = list(ElementTree.fromstring(results["junit"].out).iter("testcase"))
    assert [[failure.get("type") for failure in case] for case in cases] == [
        [],
        [],
        ["nccl-timeout"],
    ]
    report("--junit", "report.xml")
    assert Path("report.xml").read_text() == results["junit"].out


def test_a_jobs_name_stays_text(matrix, jobmatrix):
    path = Path(f"logs/{matrix[0].name}.log")
    path.write_text(path.read_text().replace(matrix[0].name, "=a|<b>\x07"))
    out = {
        form: jobmatrix("report", path, "--format", form).out
        for form in ("table", "markdown", "csv", "junit")
    }
    assert not any("\x07" in text for text in out.values())
    assert "=a\\|\\<b\\>" in out["markdown"]
    assert "\n'=a|" in out["csv"]
    assert ElementTree.fromstring(out["junit"]).find(".//testcase").get("name").startswith("=a|<b>")


@pytest.mark.slow
def test_the_plot_has_each_curve_and_the_estimate(matrix, report):
    # An SVG names each text that it draws in a comment, which cannot hold two hyphens in a row.
    assert report("--plot", "report.svg").status == 0
    picture = Path("report.svg").read_text().replace("- -", "--")
    assert all(label in picture for label in ("estimated", *(job.name for job in matrix)))


@pytest.mark.slow
def test_a_plot_of_one_size_has_no_scaling_panel_and_can_be_drawn_again(matrix, report):
    assert report("--plot", "report.svg").status == 0
    assert "Scaling" in Path("report.svg").read_text()
    assert report("--plot", "report.svg", "--job", matrix[0].name).status == 0
    assert "Scaling" not in Path("report.svg").read_text()
    assert [report("--plot", "report.png").status for _ in range(2)] == [0, 0]


def test_job_selects_by_pattern(matrix, report):
    assert column(report("--job", "*_4x8*"), "name") == [matrix[2].name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no such file"),
        (["empty"], "no job's log is here"),
        (["logs", "--record"], "add --spec SPEC"),
        (["logs", "--job", "other"], "no job is called"),
        (["logs", "--plot", "a.pdf"], ".png or .svg"),
        (["logs", "--loss-tolerance", "0.1"], "may mean"),
    ],
)
def test_wrong_usage(matrix, jobmatrix, arguments, message):
    Path("empty").mkdir()
    result = jobmatrix("report", *arguments)
    assert (result.status, message in result.err) == (2, True)


def test_many_logs_show_progress(matrix, report, monkeypatch):
    assert report().err == ""
    monkeypatch.setattr(log_files, "QUIET_S", 0)
    assert "(log 1 of 3)" in report().err


def test_history_shows_a_slow_drift(matrix, report):
    for night, step_s in enumerate((4, 4.2, 4.4, 4.6), 1):
        save(matrix[0], attempt(training(LOSSES, step_s), night * 86400, night * 86400 + 60))
        result = report("--record", "--max-slowdown", "10%")
        assert result.status == 0
    job = report().json["jobs"][0]
    assert (job["change"], job["drift"]) == pytest.approx((4.6 / 4.4 - 1, 0.15), abs=1e-5)
    assert "drift" in [problem["rule"] for problem in result.json["problems"]]
    assert [run["step_s"] for run in job["history"]] == [4, 4.2, 4.4, 4.6]
    first = job["history"][0]
    assert (first["date"], first["status"], first["loss"]) == (
        "1970-01-02T00:00:00Z",
        "completed",
        3.1,
    )


@pytest.mark.parametrize(
    "sweep",
    [("lr: 6e-4", "lr: [3e-4, 6e-4]"), ("phases:", "variables: {SEED: [1, 2]}\n    phases:")],
)
def test_the_points_of_a_sweep_keep_their_own_history(write, report, sweep):
    write("spec.yaml", SPEC.replace("[1, 2, 4]", "[1]").replace(*sweep))
    for job, step_s in zip(jobs(), (4, 8), strict=True):
        save(job, attempt(training([loss * step_s for loss in LOSSES], step_s)))
    assert report("--record").status == 0
    for job, step_s in zip(jobs(), (4.2, 8), strict=True):
        save(job, attempt(training(LOSSES, step_s)))
    result = report("--max-slowdown", "10%")
    assert (result.status, column(result, "change")) == (0, [0.05, 0])
    assert [[run["loss"] for run in runs] for runs in column(result, "history")] == [[12.4], [24.8]]


BAD_RUNS = {
    "nan": training([*LOSSES, *["nan"] * 30], 4),
    "blown up": attempt(training([*LOSSES[:10], *[90] * 10], 4)),
    "nccl": training(LOSSES, 4) + watchdog(0),
    "exit status": attempt(training(LOSSES, 4), ending="exit-1"),
    "cancelled": attempt(training(LOSSES[:9], 4), ending="cancelled"),
    "other batch": attempt(training(LOSSES, 4, suffix=" global_batch=64")),
    "impossibly fast": attempt(training(LOSSES, 0.001)),
}


@pytest.mark.parametrize("has_record", [False, True])
@pytest.mark.parametrize("name", BAD_RUNS)
def test_a_bad_run_passes_no_gate(matrix, report, jobmatrix, name, has_record):
    if has_record:
        report("--record")
    path = save(matrix[0], BAD_RUNS[name])
    assert report("--max-slowdown", "50%").status == 1
    assert jobmatrix("diagnose", path, "--spec", "spec.yaml", "--max-slowdown", "50%").status == 1


def test_a_failed_run_enters_the_history_but_not_the_plan(matrix, report):
    report("--record")
    save(matrix[0], training([*LOSSES[:5], *["nan"] * 15], 5))
    report("--record")
    assert [(run.status, run.cause) for run in recorded_runs()[:2]] == [
        ("completed", None),
        ("diverged", "nan"),
    ]
    assert jobs()[0].speed.step_s == 4


def test_a_slow_run_is_not_recorded_even_if_it_is_unfinished(matrix, report):
    report("--record")
    save(matrix[0], training(LOSSES[:9], 8))
    save(matrix[1], attempt(training(LOSSES, 8)))
    result = report("--record", "--max-slowdown", "10%")
    assert [rule for _, rule in blamed(result)] == ["unfinished", "slowdown"]
    assert len(recorded_runs()) == 3


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (training(LOSSES, 0.001), "would be an MFU of"),
        (training(LOSSES, 4, suffix=" reserved_gib=70"), "is more than v100"),
        (new_oom(), "it ran on another GPU"),
    ],
    ids=range(3),
)
def test_what_cannot_be_true_of_the_job_is_not_recorded(matrix, jobmatrix, text, reason):
    result = jobmatrix("diagnose", save(matrix[0], text), "--record", "spec.yaml")
    assert (result.status, FILE.exists()) == (1, False)
    assert reason in result.err


def test_a_file_of_version_1_keeps_its_meaning_as_runs_are_added(jobmatrix, report):
    def plan():
        return jobmatrix("plan", "spec.yaml", "--format", "json").json["jobs"]

    old = ROOT / "tests/compatibility/07fe725"
    shutil.copy(old / "pinned.yaml", "spec.yaml")
    shutil.copy(old / "pinned.measurements.yaml", FILE)
    before, entry = plan(), FILE.read_text().partition("measurements:\n")[2]
    (measured,) = [job for job in before if job["speed"]["basis"] == "measured"]
    others = [job for job in jobs() if job.name != measured["name"]]
    for job in others:
        save(job, training([5, "nan"], 40))
    report("--record")
    assert (len(recorded_runs()), plan()) == (1 + len(others), before)
    for job in others:
        save(job, training(LOSSES, 40))
    report("--record")
    after = {job["name"]: job for job in plan()}
    assert {job["speed"]["basis"] for job in after.values()} == {"measured"}
    assert [job["variables"] for job in after.values()] == [job["variables"] for job in before]
    assert after[measured["name"]] == measured
    assert entry in FILE.read_text()


@pytest.mark.slow
def test_recorders_of_one_job_at_once_lose_no_run(matrix):
    logs = [save(matrix[0], attempt(training(LOSSES, 4 + n)), f"{n}.log") for n in range(8)]
    record = [sys.executable, "-m", "matrix", "report", "--spec", "spec.yaml", "--record"]
    running = [subprocess.Popen([*record, log, "--job", matrix[0].name]) for log in logs]
    assert [process.wait() for process in running] == 8 * [0]
    assert sorted(run.step_s for run in recorded_runs()) == list(range(4, 12))
