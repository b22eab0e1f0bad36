import pytest

from tests.matrices import SOUND, bert, check, job, only, repaired


def test_tp_in_the_name():
    report = check(job("gpt_tp1pp4", GBS=256, MBS=4, LR="1e-4", TP_SIZE=2, PP_SIZE=4))
    assert only(report, "name-mismatch").message == "the name says tp 1, but TP_SIZE is 2"


@pytest.mark.parametrize("name", ["gpt_n0", "gpt_tp0", "gpt_gpus0"])
def test_a_zero_in_the_name_is_no_size(name):
    assert check(job(name, NNODES=2, GBS=256, MBS=4, LR="1e-4", TP_SIZE=2)).problems == ()


def test_a_wrong_node_count_is_one_message_and_one_repair():
    text = bert("nvidia-bert-tf", {"bert--DGX1_n4": {"NNODES": 16}})
    problem = only(check(text), "name-mismatch")
    assert problem.message == "the name and the comment say 4 nodes, but NNODES is 16"
    assert repaired(text) == bert("nvidia-bert-tf")


def test_a_stale_comment_is_a_warning():
    text = bert().replace("#4 DGX1 phase1", "#8 DGX1 phase1")
    assert only(check(text), "name-mismatch", "warning").hint == "the comment looks stale"


def test_a_name_with_the_wrong_split():
    text = bert().replace("4x8x16x128", "4x8x32x64")
    assert "micro batch 32" in only(check(text), "name-mismatch").message


def test_prose_is_no_claim():
    assert not check("# Half as long as the job on 4 nodes of DGX2.\n" + SOUND).problems


def test_sharding_in_the_name():
    report = check(job("gpt-zero3", GLOBAL_BATCH=64, MICRO_BATCH=8, LR="1e-4", SHARDING="zero1"))
    assert "SHARDING gives zero1" in only(report, "name-mismatch").message
