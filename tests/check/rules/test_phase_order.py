import pytest

from tests.matrices import TEMPLATES, bert, check, only, repaired


def test_one_size_lacks_its_first_phase():
    report = check(bert(changes={"bert--DGX1_4x8x16x128": None}))
    assert only(report, "phase-order", "warning").job == "bert--DGX1_4x8x4x256"


def test_a_file_of_the_second_phase_only():
    text = TEMPLATES + bert().partition("#1 DGX1 phase2\n")[2]
    assert "no phase 1" in only(check(text), "phase-order", "warning").message


@pytest.mark.parametrize("phase", [2, 3])
def test_a_slip_in_the_phase_is_one_message_and_no_repair(phase):
    text = bert(changes={"bert--DGX1": {"PHASE": phase}}).replace("#1 DGX1 phase1\n", "")
    assert only(check(text), "phase-order").job == "bert--DGX1"
    assert repaired(text) == text
