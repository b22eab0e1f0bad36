from tests.matrices import SOUND, bert, check, job, marked, only


def test_the_scheduler_gets_another_node_count():
    report = check(SOUND + '    SCHEDULER_PARAMETERS: "-p gpu -N 2"\n')
    problem = only(report, "conflicting-setting")
    assert (problem.message, marked(problem)) == ("-N is 2, but NNODES is 1", "2")


def test_a_literal_flag_beats_the_variable():
    report = check(job(script="train.py --micro-batch-size 8", GBS=256, MBS=4, LR="1e-4"))
    assert only(report, "conflicting-setting").message == "MBS is 4, but --micro-batch-size is 8"
    assert report.jobs[0].micro_batch == 8


def test_a_template_s_line_is_one_mistake():
    text = bert().replace("sbatch", "sbatch --nodes 2")
    problem = only(check(text), "conflicting-setting")
    assert problem.message == "--nodes is 2, but NNODES is 1 (also in 13 other jobs)"


def test_so_is_a_literal_flag_in_place_of_the_jobs_variable():
    text = bert().replace("run.sub", "run.sub --learning_rate 1e-4")
    assert marked(only(check(text), "conflicting-setting")) == "1e-4"
