import csv
import io
from xml.etree import ElementTree

import pytest

from matrix.cli.plan_curves import run_curves
from tests.specs import solved, spec_text

JOB_KEYS = {
    *("name", "node_type", "nodes", "gpus_per_node", "phase", "global_batch", "per_gpu_batch"),
    *("micro_batch", "gradient_steps", "lr", "tp", "pp", "dp", "variables", "memory", "speed"),
}


@pytest.fixture
def priced(jobmatrix, write):
    return write("priced.yaml", jobmatrix("init", "bert").out + "price_per_gpu_hour: 2.5\n")


def test_json_figures_agree_with_each_other(jobmatrix, priced):
    plan = jobmatrix("plan", priced, "--format", "json").json
    job = plan["jobs"][1]
    speed = job["speed"]
    assert job.keys() >= JOB_KEYS
    assert (job["phase"], job["lr"], job["dp"]) == ("1", "6e-3", 32)
    assert speed["tokens_per_s"] == pytest.approx(65536 * 128 / speed["step_s"], rel=1e-4)
    assert speed["cost"] == pytest.approx(speed["step_s"] * 7038 / 3600 * 32 * 2.5, rel=1e-4)
    first = plan["jobs"][0]["speed"]
    assert speed["scaling_efficiency"] == pytest.approx(
        first["step_s"] / speed["step_s"] / 4, rel=1e-3
    )
    total = sum(job["speed"]["gpu_hours"] for job in plan["jobs"])
    assert plan["total"]["gpu_hours"] == pytest.approx(total, rel=1e-4)
    assert sum(run["gpu_hours"] for run in plan["runs"]) == pytest.approx(total, rel=1e-4)


def test_json_is_printed_on_failure_too(jobmatrix):
    result = jobmatrix("plan", "bert", "--nodes", "3,4", "--format", "json")
    assert (result.status, len(result.json["jobs"]), len(result.json["problems"])) == (1, 4, 4)


def test_without_a_model_estimates_are_null(jobmatrix, write):
    [job] = jobmatrix("plan", write("a.yaml", spec_text()), "--format", "json").json["jobs"]
    assert (job["memory"], job["speed"]) == (None, None)


@pytest.mark.parametrize("columns", [80, 120])
@pytest.mark.parametrize("spec", ["priced.yaml", "llama3-8b", "googlenet"])
@pytest.mark.usefixtures("priced")
def test_the_table_fits_and_cuts_no_name(jobmatrix, monkeypatch, spec, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    table = jobmatrix("plan", spec).out
    assert max(map(len, table.splitlines())) <= columns
    names = {job["name"] for job in jobmatrix("plan", spec, "--format", "json").json["jobs"]}
    assert names <= set(table.split())
    assert "estimates" in table


def test_assumed_links_are_disclosed(jobmatrix, write):
    lab = {"gpu": "a100", "gpus": 4, "nodes": 2, "intra_node_gbs": 300}
    spec = write("a.yaml", spec_text(model="gpt2", node_types={"lab": lab}))
    assert "lab: inter_node_gbit 100 assumed" in jobmatrix("plan", spec).out


def test_users_text_is_inert_in_every_format(jobmatrix, write):
    spec = write("a.yaml", spec_text({"name": "=1+1|[red]<b>\x1b[2J"}))
    outputs = {
        name: jobmatrix("plan", spec, "--format", name).out
        for name in ("table", "csv", "markdown", "json")
    }
    assert not any("\x1b" in output for output in outputs.values())
    assert next(csv.DictReader(io.StringIO(outputs["csv"])))["phase"].startswith("'=1+1")
    assert r"\|\[red\]\<b\>" in outputs["markdown"]
    assert "[red]" in outputs["table"]


def test_the_deadline_names_the_cheapest_run_that_meets_it(jobmatrix):
    plan = jobmatrix("plan", "bert", "--deadline", "10h", "--format", "json").json
    best = min(
        (run for run in plan["runs"] if run["hours"] <= 10), key=lambda run: run["gpu_hours"]
    )
    assert plan["deadline"]["run"] == best["name"]
    missed = jobmatrix("plan", "bert", "--deadline", "5m")
    assert missed.status == 1
    assert "the fastest is 64 x DGX2" in missed.err


def test_price_decides_which_run_is_cheapest(jobmatrix, write):
    text = jobmatrix("init", "bert").out.replace("16]}", "16], price_per_gpu_hour: 0.1}")
    spec = write("a.yaml", text + "price_per_gpu_hour: 9\n")
    assert "x DGX1:" in jobmatrix("plan", spec, "--deadline", "3d").out


def test_the_curves_show_a_jump_between_phases_once_for_all_node_counts():
    phase = {"seq_len": 100, "max_micro_batch": 4, "lr": "1e-3", "steps": 1000}
    phases = [
        {"name": "a", "global_batch": 64, "schedule": {"warmup_steps": 3}, **phase},
        {"name": "b", "global_batch": 128, "schedule": {"decay": "constant"}, **phase},
    ]
    [(first, second)] = run_curves(solved(node={"nodes": [1, 2]}, phases=phases))
    assert first.learning_rate[:2] == ((0, 0), (3 * 6400, pytest.approx(1e-3)))
    assert (first.learning_rate[-1], second.learning_rate[0]) == ((6.4e6, 0), (6.4e6, 1e-3))
    assert second.batch == ((6.4e6, 12800), (19.2e6, 12800))


def test_a_spec_with_no_model_still_plots_its_curves(jobmatrix, write, tmp_path):
    assert jobmatrix("plan", write("a.yaml", spec_text({"steps": 9})), "--plot=a.svg").status == 0
    assert "the spec has no schedule" in (tmp_path / "a.svg").read_text()


def test_the_plot(jobmatrix, tmp_path):
    for name in ("a.png", "a.svg"):
        assert jobmatrix("plan", "bert", "--plot", name).status == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
    assert "ideal scaling" in (tmp_path / "a.svg").read_text()
    assert jobmatrix("plan", "bert", "--plot", "a.txt").status == 2


def test_explain(jobmatrix):
    text = jobmatrix("plan", "llama2-70b", "--explain", "A100_32x").out
    for expected in (
        "32 nodes x 8 GPUs",
        "= 1,024",
        "chosen",
        "more time in",
        "for leaving too little memory free",
    ):
        assert expected in text
    assert "did you mean bert--DGX2" in jobmatrix("plan", "bert", "--explain", "bert-DGX2").err


def test_every_suggested_batch_works(jobmatrix):
    selection = ("bert", "--nodes", "3,6,12", "--phase", "1")
    result = jobmatrix("plan", *selection, "--suggest-batch", "--format", "json")
    batches = [suggestion["global_batch"] for suggestion in result.json["suggestions"]]
    assert {65472, 65664} <= set(batches)
    assert [jobmatrix("render", *selection, "--global-batch", b).status for b in batches] == [
        0
    ] * len(batches)
    assert "65,472" in jobmatrix("plan", *selection, "--suggest-batch").out


@pytest.mark.parametrize(
    "flags",
    [
        "--suggest-batch --plot a.png",
        "--suggest-batch --deadline 1h",
        "--suggest-batch --explain DGX2_64x16x64",
        "--suggest-batch --format csv",
        "--candidates 2 --deadline 1h",
        "--candidates 2 --pin",
    ],
)
def test_no_flag_is_silently_ignored(jobmatrix, flags):
    result = jobmatrix("plan", "bert", *flags.split())
    assert (result.status, result.out) == (2, "")
    assert "cannot be combined" in result.err


def test_an_explanation_keeps_the_deadline_s_answer(jobmatrix):
    text = jobmatrix("plan", "bert", "--explain", "DGX2_64x16x64", "--deadline", "1d").out
    assert "The cheapest run within 1d" in text


def test_a_run_that_lacks_a_phase_is_not_shown_as_whole(jobmatrix):
    assert "Runs, through all" in jobmatrix("plan", "bert", "--nodes", "1").out
    result = jobmatrix("plan", "bert", "--nodes", "1,4096")  # too many DGX2 for phase 2 alone
    assert (result.status, "Runs, through all" in result.out) == (1, False)


def test_a_batch_in_tokens_gets_advice_in_tokens(jobmatrix):
    command = ("plan", "llama3-8b", "--nodes", "3")
    assert "batch 504 or 528 (4,128,768 or 4,325,376 tokens)" in jobmatrix(*command).err
    assert f"510  {510 * 8192:,}" in jobmatrix(*command, "--suggest-batch").out
    assert "tokens)" not in jobmatrix(*command, "--global-batch", "512").err


def test_an_explanation_never_passes_for_csv(jobmatrix):
    result = jobmatrix("plan", "gpt2", "--explain", "4x8", "--format", "csv")
    assert (result.status, result.out) == (2, "")


@pytest.mark.parametrize(("section", "warns"), [({}, False), ({"gitlab": {"stage": "test"}}, True)])
def test_gitlabs_limits_are_named_only_to_a_spec_that_uses_it(jobmatrix, write, section, warns):
    phase = {"steps": "100M", "seq_len": 128}
    spec = write("long.yaml", spec_text(phase, model="bert-large", **section))
    result = jobmatrix("plan", spec)
    assert (result.status, "GitLab" in result.err) == (0, warns)


def two_phases_and_an_evaluation(write):
    main = {"name": "main", "global_batch": 256, "lr": "1e-3", "steps": 5}
    anneal = {**main, "name": "anneal", "after": [{"name": "eval", "command": "evaluate.py"}]}
    return write("a.yaml", spec_text(model="gpt2", phases=[main, anneal]))


def test_explain_takes_a_phase_that_has_one_job(jobmatrix, write):
    spec = two_phases_and_an_evaluation(write)
    assert jobmatrix("plan", spec, "--explain", "main").out.startswith("demo--DGX1\n")
    assert "matches 7 jobs" in jobmatrix("plan", "bert", "--explain", "2").err
    assert "runs after a phase" in jobmatrix("plan", spec, "--explain", "eval").err


def test_the_counts_of_jobs_allow_for_evaluations(jobmatrix, write):
    spec = two_phases_and_an_evaluation(write)
    assert "Total: 2 training jobs" in jobmatrix("plan", spec).out
    assert "wrote jobs (3 jobs)" in jobmatrix("render", spec, "--format=slurm", "-o", "jobs").err
    marked = [path for path in spec.parent.glob("jobs/*.sbatch") if "nothing" in path.read_text()]
    assert [path.stem.endswith("--eval") for path in marked] == [True]


def test_scaling_needs_two_node_counts(jobmatrix):
    assert "scaling" not in jobmatrix("plan", "gpt2", "--nodes", "2").out
    assert "scaling" in jobmatrix("plan", "gpt2", "--nodes", "1,2").out
