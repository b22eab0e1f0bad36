from tests.matrices import SOUND, bert, check, job, only


def test_unknown_gpus():
    text = job(NODE_TYPE=None, BATCHSIZE=64, GRADIENT_STEPS=4, LR="1e-3")
    assert "--gpus-per-node" in only(check(text), "unchecked", "warning").hint
    assert check(text, gpus_per_node=4).jobs[0].global_batch == 256
    assert check(text, node_type="dgx-2").jobs[0].global_batch == 1024


def test_a_value_from_the_project_s_settings():
    report = check(bert(changes={"bert--DGX1": {"BATCHSIZE": "$FROM_ELSEWHERE"}}))
    assert "BATCHSIZE" in only(report, "unchecked", "note").message


def test_a_value_under_rules():
    report = check(SOUND + "  rules: [{if: $NIGHTLY, variables: {LR: '1'}}]\n")
    assert "depends on `rules`" in only(report, "unchecked", "note").message


def test_a_value_under_the_workflow_s_rules():
    head = "workflow: {rules: [{if: $NIGHTLY, variables: {LR: '1'}}]}\nvariables: {LR: '2'}\n"
    assert not check(head + SOUND).problems  # the job's own value wins
    only(check(head + job(BATCHSIZE=64, GRADIENT_STEPS=4)), "unchecked", "note")


def test_a_variable_that_the_script_overwrites():
    report = check(SOUND.replace("sbatch", "BATCHSIZE=128 sbatch"))
    assert (report.problems, report.jobs[0].per_gpu_batch) == ((), 128)
    assert not check(SOUND.replace("sbatch", "BATCHSIZE=${BATCHSIZE} sbatch")).problems


def test_a_use_that_is_nearly_a_variable_s_name():
    report = check(job(BATCHSIZE=8, GRADIENT_STEPS=1, BASE_LR="1e-3", LR="$BASELR"))
    assert 'did you mean "BASE_LR"?' in only(report, "unchecked", "note").hint
