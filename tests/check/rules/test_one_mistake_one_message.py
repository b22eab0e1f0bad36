from tests.matrices import check, only, repaired

MATRIX = """\
.t:
  script: sbatch run.sub
  tags: [dgx1]
  variables: {MBS: 2, GBS: 512, LR: 1e-3, GPUS_PER_NODE: 8}
a_1x8x2x32: {extends: .t, variables: {NNODES: 1}}
a_2x8x2x16: {extends: .t, variables: {NNODES: 2}}
a_4x8x2x8: {extends: .t, variables: {NNODES: 4}}
"""


def test_a_slip_in_a_template_is_one_message_on_its_line():
    problem = only(check(MATRIX.replace("MBS: 2", "MBS: 3")), "batch-split")
    assert problem.location.line == 4
    assert "also in 2 other jobs" in problem.message


def test_so_is_one_that_every_name_denies():
    text = MATRIX.replace("GPUS_PER_NODE: 8", "GPUS_PER_NODE: 4")
    assert only(check(text), "name-mismatch").location.line == 4


def test_a_sound_template_is_not_blamed_for_one_job():
    text = MATRIX + "a_n3: {extends: .t, variables: {NNODES: 3}}\n"
    problem = only(check(text), "batch-split")
    assert (problem.job, problem.location.line) == ("a_n3", 8)
    assert "it takes GBS from line 4" in problem.hint
    assert repaired(text) == text
