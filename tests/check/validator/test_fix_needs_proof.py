"""--fix edits a job only where the job itself or a spec proves the repair."""

import random

import pytest

from matrix.check.validator.validate import validate
from tests.matrices import bert, bert_jobs, check, job, only, repaired

# How each trainer is given a micro batch, gradient steps and a global batch.
BATCH_FLAGS = {
    "pretrain_gpt.py": "--micro-batch-size {micro} --global-batch-size {batch} --lr {lr}",
    "run_clm.py": "--per_device_train_batch_size {micro} --gradient_accumulation_steps {steps} "
    "--learning_rate {lr}",
}
ODD_JOBS = ("smoke test", "follow-on", "capped scaling", "other data")


def right_matrix(choose, kind):
    """Jobs that agree, and one that is meant to differ. Often nothing in it says so."""
    sizes = sorted(choose.sample((1, 2, 4, 8, 16), choose.randint(4, 5)))
    micro, batch = choose.choice((1, 2, 4)), choose.choice((1024, 2048, 4096))
    usual = {"micro": micro, "batch": batch, "lr": "3e-4", "time": "48:00:00", "data": "/data/web"}
    jobs = [usual | {"nodes": nodes} for nodes in sizes]
    odd = choose.choice(jobs)
    if kind == "smoke test":
        jobs[0] |= {"batch": sizes[0] * 8 * micro, "time": choose.choice(("00:10:00", "48:00:00"))}
    elif kind == "follow-on":
        odd |= choose.choice(
            ({"lr": "3e-5"}, {"batch": batch * 2}, {"batch": batch // 2, "lr": "1e-5"})
        )
    elif kind == "capped scaling":
        for each in jobs:
            each["batch"] = min(each["nodes"], sizes[-2]) * 8 * micro * 4
    else:
        odd |= {"batch": batch * 2, "data": choose.choice(("/data/code", "/data/web"))}
    return [each | {"steps": each["batch"] // (each["nodes"] * 8 * micro)} for each in jobs]


def as_files(choose, jobs):
    """As sbatch scripts or a pipeline, under one of the ways in which people name jobs."""
    program, flags = choose.choice([*BATCH_FLAGS.items()])
    name = choose.choice(("gpt_{nodes}nodes", "gpt-n{nodes}", "gpt_{nodes}x8x{micro}x{steps}"))
    launch = f"torchrun --nnodes {{nodes}} --nproc_per_node 8 {program} {flags} --data {{data}}"
    if choose.random() < 0.5:
        script = f"#!/bin/bash\n#SBATCH -N {{nodes}} --gres=gpu:8 -t {{time}}\nsrun {launch}\n"
        return {f"{name.format(**each)}.sh": script.format(**each) for each in jobs}
    entry = f"{name}:\n  script: {launch}\n"
    return {".gitlab-ci.yml": "".join(entry.format(**each) for each in jobs)}


@pytest.mark.parametrize("kind", ODD_JOBS)
def test_a_job_that_is_meant_to_differ_is_never_edited(kind, write):
    tempted = 0
    for seed in range(25):
        choose = random.Random(f"{kind} {seed}")
        files = as_files(choose, right_matrix(choose, kind))
        paths = [write(f"{seed}/{name}", text) for name, text in files.items()]
        report = validate(paths[0].parent, fix=True)
        assert len(report.jobs) >= 4
        assert not report.changes, seed
        tempted += bool(report.unproven)
    assert tempted  # the majority alone would have edited some


@pytest.mark.parametrize("variable", ["BATCHSIZE", "GRADIENT_STEPS", "NNODES"])
def test_one_wrong_number_in_a_job_whose_name_gives_its_shape_is_repaired(variable):
    choose = random.Random(variable)
    shaped = {name: values for name, (*_, values) in bert_jobs().items() if "x" in name}
    for name, values in shaped.items():
        right = values[variable]
        wrong = choose.choice([right * 2, right * 4, right + 1, right // 2 or 3, right * 10])
        text = bert(changes={name: {variable: wrong}})
        assert repaired(text, unsafe=False) == bert(), (name, wrong)


def test_a_repair_that_rests_on_other_jobs_is_shown_and_needs_the_flag(jobmatrix, write):
    text = bert(changes={"bert--DGX1": {"LR": "6e-4"}})
    path = write("ci.yml", text)
    result = jobmatrix("validate", path, "--fix")
    assert (result.status, path.read_text()) == (1, text)
    assert "write LR 6e-3; if this job is not meant to differ, use --unsafe-fixes" in result.out
    assert jobmatrix("validate", path, "--unsafe-fixes").status == 2
    assert jobmatrix("validate", path, "--fix", "--unsafe-fixes").status == 0
    assert path.read_text() == bert()


def test_a_spec_is_proof():
    text = bert(changes={"bert--DGX1": {"LR": "6e-4", "BATCHSIZE": 4096}})
    assert repaired(text, unsafe=False, spec="bert") == bert()


def test_a_guessed_trainer_renames_nothing():
    text = job(BATCH_SIZE=64, GRADIENT_STEPS=4, LR="1e-3")
    assert repaired(text) == text
    stated = repaired(text, unsafe=False, trainer="nvidia-bert")
    assert stated == text.replace("BATCH_SIZE", "BATCHSIZE")


def scripts(write, config_flag, wrong_steps):
    for nodes in (1, 2, 4, 8):
        steps = wrong_steps if nodes == 4 else 32 // nodes
        path = write(
            f"jobs/gpt_{nodes}x8x4x{32 // nodes}.sh",
            f"""
            #!/bin/bash
            #SBATCH -N {nodes} --gres=gpu:8
            cat > ds.json <<EOF
            {{"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": {steps}}}
            EOF
            srun torchrun --nnodes {nodes} --nproc_per_node 8 train.py {config_flag} \\
              --per_device_train_batch_size 4 --gradient_accumulation_steps {steps} \\
              --learning_rate 2e-5
            """,
        )
    return path.parent


def test_every_place_that_holds_the_value_is_edited(write):
    [change] = validate(scripts(write, "--deepspeed ds.json", 16), fix=True).changes
    assert change.new.text == change.old.text.replace("16", "8")


def test_a_copy_that_is_not_understood_stops_the_repair(write):
    report = validate(scripts(write, "", 16), fix=True, unsafe_fixes=True)
    only(report, "global-batch")
    assert not report.changes


def test_a_node_count_is_edited_for_slurm_and_for_torchrun(write):
    folder = scripts(write, "--deepspeed ds.json", 8)
    path = folder / "gpt_2x8x4x16.sh"
    right = path.read_text()
    path.write_text(right.replace("-N 2", "-N 4").replace("--nnodes 2", "--nnodes 4"))
    [change] = validate(folder, fix=True).changes
    assert change.new.text == right


def test_a_repair_that_brings_a_new_problem_is_dropped_and_the_others_stay():
    agrees_with_its_name = {"bert--DGX1_4x8x16x128": {"BATCHSIZE": 1024, "GRADIENT_STEPS": 64}}

    def matrix(more):
        return bert(changes=agrees_with_its_name | more).replace("4x8x16x128", "4x8x16x64")

    report = check(matrix({"bert--DGX1": {"LR": "6e-4"}}), fix=True, unsafe_fixes=True)
    assert [problem.job for problem in report.withheld] == ["bert--DGX1_4x8x16x64"]
    assert report.changes[0].new.text == matrix({})
