from tests.matrices import bert, check, only


def test_a_length_unlike_the_others():
    report = check(bert("megatron", {"bert--DGX2": {"SEQ_LEN": 256}}))
    assert only(report, "schedule").message == "SEQ_LEN is 256, but 6 of the 7 phase 1 jobs use 128"
