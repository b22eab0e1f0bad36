import pytest

from tests.specs import messages, solved


@pytest.mark.parametrize(
    ("name", "value", "key"),
    [("TP_SIZE", 2, "tp"), ("PP_SIZE", 2, "pp"), ("SHARDING", "zero3", "sharding")],
)
def test_a_variable_may_not_change_the_layout_behind_the_solver_s_back(name, value, key):
    [error] = messages(solved(variables={name: value}))
    assert f"set {key} under training" in error
    assert messages(solved(variables={name: value}, training={key: value})) == []


def expanded(text):
    return {"value": text, "expand": True}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"INIT": expanded("${CHECKPOINT_DIR}/1.pt")}, "before $CHECKPOINT_DIR is set"),
        ({"TAG": expanded("run-$SLURM_JOB_ID")}, "before $SLURM_JOB_ID is set"),
        ({"CHECKPOINT_DIR": "$SCRATCH/run"}, "not a full path"),
        ({"CHECKPOINT_DIR": "~/run"}, "not a full path"),
        ({"CHECKPOINT_DIR": "/run", "INIT": expanded("$CHECKPOINT_DIR/1.pt")}, None),
        ({"CHECKPOINT_DIR": expanded("$SCRATCH/run"), "TAG": expanded("$$SLURM_JOB_ID")}, None),
    ],
)
def test_a_path_that_would_not_be_what_it_seems(variables, expected):
    warnings = messages(solved(variables=variables), "warning")
    assert [expected in warning for warning in warnings] == [True] * bool(expected)


def test_a_time_limit_among_the_variables_is_not_silently_replaced():
    [error] = messages(solved(model="gpt2", phase={"steps": 9}, variables={"JOBMATRIX_TIME": "5"}))
    assert "use time_limit" in error


def test_variables_may_not_name_each_other_in_a_circle():
    def errors(text):
        phase = {"variables": {"B": expanded(text)}}
        return messages(solved(phase, variables={"A": expanded("$B")}))

    assert "A -> B -> A" in errors("${A}/b")[0]
    assert errors("$B:$${A}:$$A:$AA") == []


@pytest.mark.parametrize(
    ("variables", "severity"),
    [
        ({"PRECISION": "mixed-fp16"}, "error"),
        ({"PRECISION": "16-mixed"}, "warning"),
        ({"TP": 2}, "warning"),
        ({"GLOBAL_BATCH_SIZE": 128}, "warning"),
        ({"PRECISION": "bf16", "TP": 1, "GLOBAL_BATCH_SIZE": 256}, None),
    ],
)
def test_a_second_source_of_a_setting_that_the_spec_never_mentions(variables, severity):
    on_a100 = {"DGXA100": {"nodes": [1]}}
    solution = solved(trainer="megatron", node_types=on_a100, variables=variables)
    found = [p.severity for p in solution.problems if p.rule == "variable"]
    assert found == [severity] * bool(severity)


def test_nvidias_2022_script_gets_its_task_count_and_precision_in_its_own_words():
    keys = {"node_types": {"DGX2": {"nodes": [1]}}, "training": {"precision": "mixed-fp16"}}
    (job,) = solved(trainer="nvidia-bert-2022", **keys)
    assert (job.variables["GPUS"], job.variables["PRECISION"]) == ("16", "fp16")
