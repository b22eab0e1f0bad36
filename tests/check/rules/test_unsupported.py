from tests.matrices import check, job, marked, only

ZERO3 = job(GBS=64, MBS=1, LR=1, SHARDING="zero3")


def test_a_choice_that_the_stated_trainer_lacks():
    problem = only(check(ZERO3, trainer="megatron"), "unsupported", "warning")
    assert problem.message == "megatron is not known to offer sharding zero3"
    assert marked(problem) == '"zero3"'


def test_a_guessed_trainer_is_not_held_to_it():
    assert not check(ZERO3).problems
