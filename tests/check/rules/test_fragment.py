from tests.matrices import bert, check, only


def test_one_warning_and_the_checks_go_on():
    report = check(bert(head=""))
    assert (
        "*CLUSTER, *DGX1, *DGX1_VARS, *DGX2 and *DGX2_VARS"
        in only(report, "fragment", "warning").message
    )
    assert len(report.jobs) == 14
    broken = check(bert(head="", changes={"bert--DGX2": {"LR": "6e-4"}}))
    assert [problem.rule for problem in broken.problems] == ["fragment", "learning-rate"]
