from tests.matrices import bert, beside_a_sound_job, check, only


def test_a_slip_gets_a_suggestion_and_no_cascade():
    problem = only(check(bert().replace("*CLUSTER", "*CLUSTR", 1)), "undefined-alias")
    assert (problem.job, problem.hint) == ("bert--DGX1", 'did you mean "CLUSTER"?')


def test_an_anchor_that_comes_later():
    problems = beside_a_sound_job("a:\n  <<: *late\n.late: &late {script: x}\n")
    assert "comes later, on line 3" in only(problems, "undefined-alias").hint
