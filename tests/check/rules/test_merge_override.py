from tests.matrices import SOUND, check, marked, only


def test_a_key_before_the_merge_is_lost():
    report = check(".v: &v {LR: '5e-3'}\n" + SOUND + "    <<: *v\n")
    assert marked(only(report, "merge-override")) == "LR"
    assert report.jobs[0].lr.text == "5e-3"


def test_nothing_is_lost_when_they_agree():
    assert not check(".v: &v {LR: '1e-3'}\n" + SOUND + "    <<: *v\n").problems
