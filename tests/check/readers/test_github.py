import textwrap

import pytest

from tests.manifests import finding, findings, report_of, sizes, with_a_wrong_value

TRAIN = "torchrun --nproc_per_node $GPUS pretrain_gpt.py --micro-batch-size 2 --global-batch-size"


def workflow(*steps, matrix="{gpus: [2, 4]}", on="push"):
    """Each step is its `run`, or its keys if it starts with one."""
    text = f"""\
        on: {on}
        env: {{BATCH: 48}}
        jobs:
          train:
            runs-on: self-hosted
            strategy:
              matrix: {matrix}
            env:
              GPUS: ${{{{ matrix.gpus }}}}
            steps:
              - uses: actions/checkout@v4
        """
    keys = (step if ": " in step else f"run: {step}" for step in steps or [f"{TRAIN} $BATCH"])
    return textwrap.dedent(text) + "".join(
        "      - " + step.replace("\n", "\n        ") + "\n" for step in keys
    )


# The fuzzer starts from these too.
SAMPLES = [
    workflow(),
    workflow(
        'echo "BATCH=${{ inputs.batch || 8 }}" >> $GITHUB_ENV',
        f"if: matrix.gpus == 2 || !matrix.size.small\nworking-directory: a\nrun: {TRAIN} $BATCH",
        matrix="{gpus: [2, 4], size: [{small: true}], exclude: [{gpus: 4}], include: [{gpus: 8}]}",
        on="{workflow_dispatch: {inputs: {batch: {default: 64}}}}",
    ),
]


def batches(*steps, **parts):
    return [size[1:] for size in sizes(report_of(workflow(*steps, **parts)))]


def test_each_combination_is_a_job():
    report = report_of(workflow())
    assert [job.name for job in report.jobs] == ["train (2)", "train (4)"]
    assert (sizes(report), report.problems) == ([(1, 2, 48), (1, 4, 48)], ())


def test_a_problem_names_its_combination():
    problem = finding(workflow(matrix="{gpus: [2, 4, 16]}"), rule="batch-split")
    assert problem.job == "train (16)"
    assert problem.message == "BATCH 48 is not a multiple of micro batch 2 x 16 GPUs = 32"


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ("{gpus: [2, 4], b: [8, 16], exclude: [{gpus: 4, b: 8}]}", [(2, 8), (2, 16), (4, 16)]),
        ("{gpus: [2, 4], include: [{b: 8}, {gpus: 4, b: 16}]}", [(2, 8), (4, 16)]),
        ("{gpus: [2], b: [8], include: [{gpus: 4, b: 16}]}", [(2, 8), (4, 16)]),
        ("{include: [{gpus: 2, b: 8}, {gpus: 4, b: 16}]}", [(2, 8), (4, 16)]),
        ("{gpus: [2], b: [1e2]}", [(2, 100)]),
        ("${{ fromJSON(needs.plan.outputs.sizes) }}", [(None, None)]),
    ],
)
def test_include_and_exclude(matrix, expected):
    assert batches(TRAIN + " ${{ matrix.b }}", matrix=matrix) == expected


def test_a_value_of_a_matrix_may_be_a_mapping():
    step = TRAIN + " ${{ matrix.Size.batch }}"
    assert batches(step, matrix="{gpus: [2], size: [{batch: 8}]}") == [(2, 8)]


@pytest.mark.parametrize(
    ("expression", "batch"),
    [
        ("env.BATCH", 48),
        ("inputs.batch", 64),
        ("github.event.inputs.batch || '32'", 64),
        ("vars.BATCH", None),
        ("vars.BATCH || 32", None),
        ("matrix.gpus == 2 && 16 || 32", None),
    ],
)
def test_expressions(expression, batch):
    on = "{workflow_dispatch: {inputs: {batch: {default: '64'}}}}"
    assert batches(f"{TRAIN} ${{{{ {expression} }}}}", matrix="{gpus: [2]}", on=on) == [(2, batch)]


def test_a_steps_condition_picks_its_combinations():
    step = f"if: matrix.gpus != 16 && github.ref == 'main'\nrun: {TRAIN} 48"
    assert batches(step, matrix="{gpus: [2, 16]}") == [(2, 48)]


def test_a_condition_that_is_not_understood_causes_no_error():
    step = f"if: contains(inputs.sizes, matrix.gpus)\nrun: {TRAIN} 48"
    assert findings(workflow(step, matrix="{gpus: [2, 16]}")) == []


def test_only_the_environment_file_outlasts_a_step():
    train, one = f"{TRAIN} $BATCH", {"matrix": "{gpus: [2]}"}
    assert batches("export BATCH=8", train, **one) == [(2, 48)]
    export = 'echo "BATCH=$((GPUS * 4))" >> "$GITHUB_ENV"'
    assert batches(export, train, **one) == [(2, 8)]
    assert batches(f"if: github.ref == 'main'\nrun: {export}", train, **one) == [(2, None)]


def test_a_step_is_followed_into_the_repositorys_scripts(jobmatrix, write):
    write(".git/HEAD", "")
    write("runs/train.sh", f"{TRAIN} 20\n")
    write(".github/workflows/train.yml", workflow("working-directory: runs\nrun: bash train.sh"))
    [problem] = jobmatrix("validate", ".", "--format", "json").json["problems"]
    assert (problem["rule"], problem["job"]) == ("batch-split", "train (4)")


def test_a_hook_is_silent_on_a_workflow_that_does_not_train(jobmatrix, write):
    steps = ("torchrun --nproc_per_node 2 -m pytest", f"shell: python\nrun: {TRAIN} 7", "make")
    result = jobmatrix("validate", "--changed", write("test.yml", workflow(*steps)))
    assert (result.status, result.out) == (0, "")


def test_a_huge_matrix_is_refused_before_it_is_built():
    matrix = "{" + ", ".join(f"{name}: {list(range(30))}" for name in "abcdefgh") + "}"
    assert [problem.rule for problem in findings(workflow(matrix=matrix))] == ["limit"]


@pytest.mark.parametrize("text", SAMPLES, ids=range(len(SAMPLES)))
def test_a_value_of_the_wrong_shape_causes_no_traceback(text):
    for damaged in with_a_wrong_value(text, 40):
        assert all(problem.location for problem in report_of(damaged).problems), damaged
