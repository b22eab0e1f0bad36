from tests.matrices import beside_a_sound_job, only


def test_a_slip():
    problems = beside_a_sound_job("stages: [test, train]\na: {script: x, stage: trian}\n")
    assert only(problems, "unknown-stage").hint == 'did you mean "train"?'


def test_the_default_stage_must_be_listed_too():
    assert "no `stage`" in only(beside_a_sound_job("stages: [train]\n"), "unknown-stage").message
