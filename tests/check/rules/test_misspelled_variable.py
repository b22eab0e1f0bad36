import pytest

from tests.matrices import (
    PASSING_ON,
    bert,
    check,
    job,
    marked,
    only,
    repaired,
)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("GRADIENT_STEPS", "GRADIENT_STEP"),
        ("GRADIENT_STEPS", "GRADIENT_ACCUMULATION_STEPS"),
        ("BATCHSIZE", "BATCH_SIZE"),
        ("BATCHSIZE", "BATCHSZIE"),
        ("LR", "lr"),
        ("LR", "LEARNING_RATE"),
        ("NNODES", "NNODE"),
        ("PHASE", "PHASES"),
    ],
)
def test_a_near_miss_is_named_and_repaired(right, wrong):
    text = bert().replace(f" {right}:", f" {wrong}:", 1)
    problem = only(check(text), "misspelled-variable")
    assert (problem.job, marked(problem)) == ("bert--DGX1", wrong)
    assert repaired(text) == bert()


def test_a_name_that_only_a_guessed_trainer_would_read_is_a_warning():
    text = job(BATCH_SIZE=64, GRADIENT_STEPS=4, LR="1e-3")
    guessed = check(text, ignore="unchecked")
    assert "did you mean BATCHSIZE?" in only(guessed, "misspelled-variable", "warning").hint
    only(check(text, trainer="nvidia-bert"), "misspelled-variable", "error")


def test_an_override_that_overrides_nothing():
    text = "variables: {GRADIENT_STEPS: '1'}\n" + job(BATCHSIZE=64, GRADIENT_STEP=4, LR="1e-3")
    assert "does not override GRADIENT_STEPS" in only(check(text), "misspelled-variable").message


def test_a_name_that_holds_another_quantity_is_not_renamed():
    assert "GBS?" in check(bert(), trainer="megatron").problems[0].hint
    assert repaired(bert(), trainer="megatron") == bert()
    assert "TRAIN_BATCH_SIZE" in repaired(bert(), trainer="nvidia-bert-2022")


@pytest.mark.parametrize(("right", "wrong"), [("BATCHSIZE", "BATCHSZIE"), ("NNODES", "NNODE")])
def test_a_name_that_the_script_passes_on(right, wrong):
    sound = bert(head=PASSING_ON)
    text = sound.replace(f" {right}:", f" {wrong}:", 1)
    assert marked(only(check(text), "misspelled-variable")) == wrong
    assert repaired(text) == sound


def test_a_slip_in_the_script_itself():
    text = bert(head=PASSING_ON.replace("BATCHSIZE", "BATCHSZIE"))
    problem = only(check(text), "misspelled-variable")
    assert (marked(problem), problem.hint) == ("${BATCHSZIE}", "did you mean BATCHSIZE?")
