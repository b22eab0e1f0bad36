"""`jobmatrix tune`, with real trials on this machine."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from matrix.cli.files import locked
from matrix.run.tuning import watch
from tests.conftest import ROOT
from tests.run.runner.local import wait_until
from tests.run.runner.tuned import MODEL, PHASE, pins, started, trainer

slow = pytest.mark.slow
HOLD_2 = "while [[ -e hold ]] && ((MICRO_BATCH == 2)); do sleep 0.05; done"


def define(project, fault="", **keys):
    project.define(trainer(fault), **{"model": MODEL, "phases": [PHASE], **keys})


def tune(project, *flags):
    return project.jobmatrix("tune", "spec.yaml", "--on", "local", *flags)


def tried(project):
    return [micro_batch for micro_batch, _, _ in started(project.directory)]


def pinned(project):
    return [pin["micro_batch"] for pin in pins(project.directory)]


def plan(project, *flags):
    return project.jobmatrix("plan", "spec.yaml", "--format", "json", *flags).json["jobs"]


def results(result):
    [group] = result.json["results"]
    return {trial["micro_batch"]: trial["result"] for trial in group["trials"]}


def start_tuning(project):
    """Returns the process once its third trial is held."""
    project.write("hold", "")
    command = [sys.executable, "-m", "matrix", "tune", "spec.yaml", "--on", "local", "--trials=3"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(lambda: tried(project) == [8, 4, 2], "the third trial")
    return process


@slow
def test_the_measured_best_is_pinned_for_all_jobs_that_share_the_trials(project):
    anneal = {**PHASE, "name": "anneal", "continues": True}
    node = {"gpu": "t4", "gpus": 1, "nodes": [1], "price_per_gpu_hour": 2}
    define(project, phases=[PHASE, anneal], variables={"SEED": [1, 2]}, node_types={"box": node})
    text = Path("spec.yaml").read_text()
    assert {job["micro_batch"] for job in plan(project)} == {8}

    result = tune(project, "--trials", 3)

    assert result.status == 0, result.err
    assert [(m, batch) for m, batch, _ in started(project.directory)] == [(8, 8), (4, 8), (2, 8)]
    assert result.out.index("Up to 3 trials") < result.out.index("out of memory")
    assert "less time than the best estimate that worked (*)" in result.out
    assert Path("spec.yaml").read_text().startswith(text)
    assert pinned(project) == [2, 2]
    figures = [(j["micro_batch"], j["speed"]["step_s"], j["speed"]["basis"]) for j in plan(project)]
    assert figures == [(2, 1, "measured")] * 4
    assert {(j["memory"]["total_gib"], j["memory"]["basis"]) for j in plan(project)} == {
        (4, "measured")
    }
    assert not list(project.root.rglob("checkpoint"))
    assert "holds trials, which no run continues" in project.resume().err

    again = tune(project)
    assert (again.status, len(tried(project))) == (0, 3)
    assert "nothing to tune" in again.err

    # Without the pins, the records alone lead to the same choice.
    project.write("spec.yaml", text)
    assert {job["micro_batch"] for job in plan(project)} == {2}
    assert "none will run" in tune(project, "--trials", 3).out
    assert (len(tried(project)), pinned(project)) == (3, [2, 2])


@slow
def test_candidates_are_the_same_trials_and_count_once_recorded(project):
    define(project)
    wanted = [(job["micro_batch"], job["last_step"]) for job in plan(project, "--candidates", 3)]
    assert wanted == [(8, 30), (4, 30), (2, 30)]
    project.run("--candidates", 2)
    project.jobmatrix("report", project.submission.logs, "--spec", "spec.yaml", "--record")
    assert sorted(tried(project)) == [4, 8]
    assert tune(project, "--trials", 3).status == 0
    assert (tried(project)[2:], pinned(project)) == ([2], [2])


LAYOUTS = """\
[[ $RANK == 0 ]] || exit 0
tp=${TP_SIZE:-1} pp=${PP_SIZE:-1}
echo "$PHASE $tp $pp $MICRO_BATCH $((MICRO_BATCH * GRADIENT_STEPS * WORLD_SIZE / tp / pp))" >>ran
for step in $(seq "$STEPS"); do echo "jobmatrix: step=$step step_s=$((10 - tp + MICRO_BATCH))"; done
"""


def define_layouts(project, later_seq_len):
    """Two phases whose trainer cannot change tp on resuming. In truth tp 2 is faster than tp 1."""
    main = {**PHASE, "global_batch": 4, "max_micro_batch": 2}
    later = {**main, "name": "later", "continues": True, "seq_len": later_seq_len}
    project.define(
        LAYOUTS,
        gpus=2,
        model={**MODEL, "layers": 2},
        trainer={"base": "generic", "fixed_on_resume": {"tp": "it cannot reshard"}},
        training={"tp": "auto", "pp": 1},
        phases=[main, later],
    )


def layouts_tried():
    """The phase, tp, pp, micro batch and global batch of each trial."""
    lines = map(str.split, Path("ran").read_text().splitlines())
    return [(phase, *map(int, sizes)) for phase, *sizes in lines]


@slow
def test_equal_phases_change_their_layout_together_and_only_in_what_is_open(project):
    define_layouts(project, later_seq_len=PHASE["seq_len"])
    assert [job["tp"] for job in plan(project)] == [1, 1]
    assert tune(project, "--trials", 5).status == 0
    assert set(layouts_tried()) == {("main", tp, 1, m, 4) for tp in (1, 2) for m in (1, 2)}
    assert [(job["tp"], job["micro_batch"]) for job in plan(project)] == [(2, 1), (2, 1)]


@slow
def test_unequal_phases_keep_what_their_trainer_cannot_change(project):
    define_layouts(project, later_seq_len=32)
    result = tune(project, "--trials", 2)
    assert "keep tp 1, which the run's phases must share" in result.err
    assert {trial[:2] for trial in layouts_tried()} == {("main", 1), ("later", 1)}
    assert [(job["tp"], job["micro_batch"]) for job in plan(project)] == [(1, 1), (1, 1)]


def test_a_dry_run_gives_the_cost_and_leaves_no_trace(project):
    define(project)
    before = sorted(Path().iterdir())
    [cost] = tune(project, "--dry-run", "--trials", 6, "--format", "json").json["costs"]
    assert (cost["trials"], cost["most_gpu_hours"]) == (6, 6)
    assert cost["gpu_hours"] == pytest.approx(6 * 5 / 60, rel=0.02)
    assert sorted(Path().iterdir()) == before


def test_what_cannot_be_tuned_is_refused_before_any_trial(project):
    assert "jobmatrix init gpt2" in project.jobmatrix("tune", "gpt2").err
    define(project, phases=[{**PHASE, "micro_batch": 3}])
    assert tune(project).status == 1
    define(project, phases=[{**PHASE, "steps": 10, "global_batch": 16}], gpus=2, budget=1)
    assert "the trials take an estimated 1.33 GPU-hours" in tune(project).err
    define(project)
    spec = yaml.safe_load(Path("spec.yaml").read_text())
    project.write("spec.yaml", yaml.safe_dump(spec, default_flow_style=True))
    assert "a pin cannot be added" in tune(project).err
    define(project)
    with locked(Path("spec.yaml")):
        assert "another `jobmatrix tune`" in tune(project).err
    project.write(".spec.yaml.trials.json", "[{")
    assert "damaged" in tune(project).err
    assert tried(project) == []


@slow
def test_the_saving_is_that_of_all_the_jobs(project):
    node = {"gpu": "t4", "gpus": 2, "nodes": [1], "price_per_gpu_hour": 3}
    define(project, phases=[{**PHASE, "lr": [0.1, 0.2]}], node_types={"box": node})
    before = plan(project)[0]
    [group] = tune(project, "--trials", 2, "--format", "json").json["results"]
    # Two jobs of 36,000 steps, each 1 s instead of 2.
    assert group["saved"] == {"share": 0.5, "hours": 20, "gpu_hours": 40, "cost": 120}
    figures = [(t["micro_batch"], t["step_s"], t["total_gib"]) for t in group["trials"]]
    assert figures == [(2, 1, 4), (4, 2, 6)]
    assert group["trials"][1]["estimated_step_s"] == pytest.approx(before["speed"]["step_s"], 0.01)


@slow
def test_a_layout_that_the_memory_estimate_doubts_can_win(project):
    define(
        project,
        "step_s[MICRO_BATCH]=$((100 + 100 / MICRO_BATCH)) gib=5",
        model="gpt2",
        phases=[{**PHASE, "seq_len": 1024, "global_batch": 420}],
    )
    project.write("t.sh", Path("t.sh").read_text().replace("== 8", "== 0"))
    [before] = plan(project)
    assert tune(project, "--trials", 5).status == 0
    [after] = plan(project)
    assert after["micro_batch"] > before["memory"]["max_micro_batch"]
    assert (after["memory"]["verdict"], after["memory"]["basis"]) == ("fits", "measured")


@slow
def test_parallel_sets_how_many_trials_run_together(project):
    # The first two end only once both have started. The third lists the trials under way.
    together = "until (($(wc -l <started) > 1)); do sleep 0.05; done"
    list_trials = 'ls -d "$CHECKPOINT_DIR"/../*trial? >others'
    define(project, f"{together}; ((MICRO_BATCH != 2)) || {list_trials}")
    assert tune(project, "--trials", 3, "--parallel", 2).status == 0
    assert len(Path("others").read_text().splitlines()) in (1, 2)


@slow
def test_a_trial_that_nearly_fills_the_gpu_does_not_win(project):
    define(project, "((MICRO_BATCH != 2)) || gib=14.3")
    assert results(tune(project, "--trials", 3, "--format", "json"))[2] == "too full"
    assert pinned(project) == [4]


@slow
@pytest.mark.parametrize("fault", ["step_s[2]=9", "exit 1"], ids=["slow", "crash"])
def test_a_trial_on_a_bad_node_gets_a_second_chance(project, fault):
    define(project, f"if ((MICRO_BATCH == 2)) && mkdir once; then {fault}; fi")
    assert tune(project).status == 0
    assert (tried(project).count(2), pinned(project)) == (2, [2])


@slow
def test_a_trial_that_hangs_is_cancelled_and_its_steps_do_not_count(project, monkeypatch):
    # Under load a sound trial may stand still too, so only the one that hangs is judged hastily.
    has_hung = watch.TrialWatch.has_hung
    monkeypatch.setattr(watch, "LEAST_STANDSTILL_S", 1)
    monkeypatch.setattr(
        watch.TrialWatch, "has_hung", lambda *given: Path("hangs").exists() and has_hung(*given)
    )
    hang = "STEPS=12; trap 'touch hangs; sleep 600' EXIT"
    define(project, f"if ((MICRO_BATCH == 2)); then {hang}; fi")
    assert results(tune(project, "--trials", 3, "--format", "json"))[2] == "hung"
    assert pinned(project) == [4]
    assert project.wait() == ["FAILED", "COMPLETED", "CANCELLED"]


@slow
def test_a_trainer_that_goes_on_past_its_steps_is_ended_and_timed(project):
    define(project, "if ((MICRO_BATCH == 2)); then STEPS=40; trap 'sleep 600' EXIT; fi")
    assert tune(project, "--trials", 3).status == 0
    assert pinned(project) == [2]


@slow
@pytest.mark.parametrize(
    ("fault", "advice"), [("exit 3", "were not recorded"), ("exit 0", "jobmatrix: step=N")]
)
def test_a_broken_command_stops_the_trials_and_is_not_held_against_a_layout(project, fault, advice):
    define(project, fault)
    result = tune(project)
    assert (result.status, len(tried(project)), pinned(project)) == (1, 3, [])
    assert advice in result.err
    assert not Path("spec.measurements.yaml").exists()


@slow
def test_running_out_of_memory_does_not_show_that_the_command_works(project):
    define(project, "((MICRO_BATCH == 8)) || exit 0")
    result = tune(project)
    assert (result.status, len(tried(project))) == (1, 4)
    assert "jobmatrix: step=N" in result.err
    define(project)
    assert tune(project, "--trials", 3).status == 0
    assert (tried(project)[4:], pinned(project)) == ([4, 2], [2])


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_cancels_the_trials_and_the_same_command_goes_on(project, number):
    define(project, HOLD_2)
    process = start_tuning(project)
    process.send_signal(number)
    assert process.wait() == 130
    assert (project.wait()[-1], pinned(project)) == ("CANCELLED", [])
    project.remove("hold")
    assert tune(project, "--trials", 3).status == 0
    assert (tried(project), pinned(project)) == ([8, 4, 2, 2], [2])
    assert not Path(".spec.yaml.trials.json").exists()


@slow
def test_the_trials_of_a_killed_command_are_taken_over(project):
    define(project, HOLD_2)
    process = start_tuning(project)
    process.kill()
    process.wait()
    project.remove("hold")
    assert tune(project, "--trials", 3).status == 0
    assert (tried(project), pinned(project)) == ([8, 4, 2], [2])


@slow
def test_nothing_is_pinned_into_a_spec_that_has_changed_meanwhile(project):
    define(project, "sed -i 's/seq_len: 16/seq_len: 32/' spec.yaml")
    result = tune(project, "--trials", 2)
    assert (result.status, pinned(project)) == (1, [])
    assert "nothing was pinned" in result.err


@slow
@pytest.mark.parametrize("where", ["variables", "sourced file", "JOBMATRIX_DIR"])
def test_a_trial_never_touches_the_real_run(project, monkeypatch, where):
    real = project.directory / "real"
    real.mkdir()
    lines = [f"export CHECKPOINT_DIR={real}", "export OUT=$CHECKPOINT_DIR/out"]
    project.write("env.sh", "\n".join(lines))
    out = {"value": "$CHECKPOINT_DIR/out", "expand": True}
    keys = {
        "variables": {"variables": {"CHECKPOINT_DIR": str(real), "OUT": out}},
        "sourced file": {"launch": {"setup": [". ./env.sh"]}},
        "JOBMATRIX_DIR": {"launch": {"setup": lines[1:]}},
    }
    monkeypatch.setenv("JOBMATRIX_DIR", str(real))
    define(project, '[[ $OUT == "$CHECKPOINT_DIR/out" ]] && touch "$OUT" || exit 1', **keys[where])
    assert tune(project, "--trials", 2).status == 0
    assert list(real.iterdir()) == []
    assert len({folder for _, _, folder in started(project.directory)}) == 2


@slow
def test_the_cpu_example_is_tuned(project, require):
    require("torchrun")
    shutil.copytree(ROOT / "examples/cpu", project.directory, dirs_exist_ok=True)
    result = tune(project, "--nodes", 1, "--trials", 2, "--steps", 10)
    assert result.status == 0, result.err
    assert [pin["phase"] for pin in pins(project.directory)] == ["1", "2"]
    jobs = [job for job in plan(project) if job["nodes"] == 1]
    assert [(j["global_batch"], j["speed"]["basis"]) for j in jobs] == [
        (32, "measured"),
        (16, "measured"),
    ]
