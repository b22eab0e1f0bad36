from matrix.check.validator.validate import validate
from tests.matrices import TEMPLATES, bert, check, job, only
from tests.specs import spec_text


def test_a_missing_job():
    report = check(bert(changes={"bert--DGX2_4x16x8x64": None}), spec="bert")
    assert "bert--DGX2_4x16x8x64 is missing" in only(report, "spec-jobs").message


def test_an_extra_job():
    extra = job("more", NNODES=2, BATCHSIZE=4096, GRADIENT_STEPS=256, LR="6e-3", PHASE=1)
    assert only(check(bert() + extra, spec="bert"), "spec-jobs").job == "more"


def test_jobs_pair_up_by_size_whatever_their_names_and_trainer():
    assert not check(bert("nvidia-bert-tf"), spec="bert", ignore=["memory"]).problems


def test_the_jobs_may_be_spread_over_files(write):
    first, mark, second = bert().partition("#1 DGX1 phase2")
    files = [write("one.yml", first), write("two.yml", TEMPLATES + mark + second)]
    assert not validate(files, spec="bert").problems


def test_generated_jobs_answer_for_the_specs_script(jobmatrix, write):
    write("spec.yaml", spec_text(trainer="megatron", launch={"script": "run.sub"}))
    jobmatrix("render", "spec.yaml", "-o", "ci.yml")
    write("run.sub", "srun python t.py --global-batch-size 512 --micro-batch-size $MBS --lr $LR")
    result = jobmatrix("validate", "ci.yml", "--spec", "spec.yaml", "--strict")
    assert (result.status, "--global-batch-size 512" in result.out) == (1, True)
