import pytest

from tests.matrices import (
    bert,
    bert_jobs,
    check,
    marked,
    only,
    repaired,
)


@pytest.mark.parametrize("name", ["BATCHSIZE", "GRADIENT_STEPS", "LR", "NNODES"])
@pytest.mark.parametrize("value", ["", "0", "-4", "many", "1" + "0" * 50, "64k", "٤"])
def test_one_error_on_the_value(name, value):
    report = check(bert(changes={"bert--DGX1": {name: value}}))
    assert marked(only(report, "invalid-value")) == f'"{value}"'


def test_a_node_count_past_the_limit():
    report = check(bert(changes={"bert--DGX1": {"NNODES": 10**18}}))
    assert "over the limit of 100,000" in only(report, "invalid-value").message


@pytest.mark.parametrize("value", ["8,192", "8192.0"])
def test_a_number_in_a_form_that_no_trainer_reads(value):
    assert repaired(bert(changes={"bert--DGX1": {"BATCHSIZE": value}})) == bert()


def test_a_template_s_mistake_is_told_once():
    text = "variables: {LR: fast}\n" + bert(changes={name: {"LR": None} for name in bert_jobs()})
    assert "also in 13 other jobs" in only(check(text), "invalid-value").message


def test_a_key_with_nothing_after_it():
    text = bert().replace('LR: "6e-3"', "LR:", 1)
    assert only(check(text), "invalid-value").message == "LR has no value"


def test_each_bad_value_is_told():
    assert len(check(bert(changes={"bert--DGX1": {"NNODES": 0, "LR": "x"}})).problems) == 2


def test_an_empty_phase():
    report = check(bert(changes={"bert--DGX1": {"PHASE": ""}}))
    assert only(report, "invalid-value").message == "PHASE has no value"
