from matrix.check.validator.validate import validate
from tests.matrices import bert, check, only, repaired

FLAGS = """\
.t: {tags: [dgx1]}
""" + "".join(
    f"""\
gpt-n{nodes}:
  extends: .t
  script: |
    torchrun --nnodes {nodes} train.py \\
      --per_device_train_batch_size 8 --gradient_accumulation_steps={8 // nodes} \\
      --learning_rate 1e-4
"""
    for nodes in (1, 2, 4)
)


def test_a_flag_in_a_script_is_located_and_repaired():
    text = FLAGS.replace("steps=4", "steps=16")
    place = only(check(text), "global-batch").location
    assert (place.line, place.excerpt[place.column - 1 :][:3]) == (12, "16 ")
    assert repaired(text) == FLAGS


def test_a_second_run_changes_nothing():
    text = bert(changes={"bert--DGX1": {"BATCHSIZE": None, "BATCH_SIZE": 4096, "LR": "6e-4"}})
    once = repaired(text)
    assert not check(once).problems
    assert not check(once, fix=True).changes


def test_a_template_is_never_edited_to_mend_one_job():
    text = "variables: {LR: '5e-3'}\n" + bert(changes={"bert--DGX1": {"LR": None}})
    only(check(text), "learning-rate")
    assert repaired(text) == text


def test_nor_is_a_job_that_another_job_builds_on():
    text = bert(changes={"bert--DGX1": {"LR": "5e-3"}}) + "smoke:\n  extends: bert--DGX1\n"
    only(check(text), "learning-rate")
    assert repaired(text) == text


def test_nor_is_a_value_with_an_anchor():
    text = bert().replace('LR: "6e-3"', 'LR: &rate "5e-3"', 1) + "echo:\n  script: *rate\n"
    only(check(text), "learning-rate")
    assert repaired(text) == text


def test_an_included_file_is_repaired_in_place(write):
    part = write("ci/part.yml", bert(changes={"bert--DGX1": {"LR": "5e-3"}}))
    report = validate(write(".gitlab-ci.yml", "include: ci/*.yml\n"), fix=True, unsafe_fixes=True)
    [change] = report.changes
    assert part.samefile(change.new.name)
    assert (change.new.text, report.problems) == (bert(), ())


def test_a_batch_is_not_bent_to_a_node_count_that_nothing_vouches_for():
    text = bert(changes={"bert--DGX1": {"NNODES": 2}}).replace("#1 DGX1 phase1\n", "")
    only(check(text), "global-batch")
    assert repaired(text) == text
