import pytest

from matrix.text.problem import InputError
from tests.check.readers.gitlab.helpers import read_file, variables


def test_globs_order_and_positions(write):
    write("ci/a.yml", "job: {variables: {X: a, A: a}}")
    write("ci/b.yml", "job: {variables: {X: b, Y: b}}")
    write("ci/deep/c.yml", "deep: {script: x}")
    pipeline = read_file(write(".gitlab-ci.yml", "include: /ci/*.yml\njob: {variables: {Y: main}}"))
    assert variables(pipeline) == {"job": {"X": "b", "A": "a", "Y": "main"}}
    assert pipeline.jobs[0].variables["X"].location.file.endswith("b.yml")
    assert "deep" in variables(read_file(write(".gitlab-ci.yml", "include: ci/**.yml")))
    assert [*variables(read_file(write(".gitlab-ci.yml", "include: ci/**/*.yml")))] == ["deep"]


def test_paths_start_from_the_repository_s_root(write):
    write(".git/HEAD", "")
    write("ci/part.yml", "job: {script: x}")
    assert [*variables(read_file(write("ci/main.yml", "include: ci/part.yml")))] == ["job"]


def test_one_file_with_two_sets_of_inputs(write):
    write(
        "job.yml",
        """
        spec: {inputs: {n: {type: number}, word: {default: abcdef}}}
        ---
        job-$[[ inputs.n ]]:
          variables:
            N: $[[ inputs.n ]]
            W: $[[ inputs.word | truncate(1,2) ]]
    """,
    )
    main = write(
        "ci.yml", "include: [{local: job.yml, inputs: {n: 1}}, {local: job.yml, inputs: {n: 2}}]"
    )
    assert variables(read_file(main)) == {
        "job-1": {"N": "1", "W": "bc"},
        "job-2": {"N": "2", "W": "bc"},
    }


def test_anchors_do_not_cross_files(write):
    write("part.yml", ".a: &a {script: x}")
    remarks = read_file(write("ci.yml", "include: part.yml\njob: {<<: *a}")).remarks
    assert ([alias.name for alias in remarks.undefined], remarks.fragment_aliases) == (["a"], [])


def test_a_cycle(write):
    write("a.yml", "include: ci.yml")
    [gap] = read_file(write("ci.yml", "include: a.yml")).remarks.unresolved
    assert "cycle" in gap.message


@pytest.mark.parametrize(
    "name",
    ["../outside.yml", "link.yml", "folder/outside.yml", "folder/*.yml", "../*.yml", "l*.yml"],
)
def test_an_include_cannot_leave_the_project(write, tmp_path, name):
    outside = write("outside.yml", "job: {script: x}")
    main = write("project/.gitlab-ci.yml", f"include: {name}")
    (main.parent / "link.yml").symlink_to(outside)
    (main.parent / "folder").symlink_to(tmp_path)
    with pytest.raises(InputError, match="outside the project"):
        read_file(main)


def test_too_many_includes(write):
    for number in range(151):
        write(f"ci/{number}.yml", f"job{number}: {{}}")
    with pytest.raises(InputError, match="150 files"):
        read_file(write("ci.yml", "include: ci/*.yml"))


def test_a_file_that_is_included_twice_is_merged_again(write):
    write("common.yml", "variables: {STEPS: 32}")
    write("a.yml", "include: common.yml\nvariables: {STEPS: 64}\njob: {script: x}")
    write("b.yml", "include: common.yml")
    assert variables(read_file(write("ci.yml", "include: a.yml"))) == {"job": {"STEPS": "64"}}
    both = write("ci.yml", "include: [a.yml, b.yml]")
    assert variables(read_file(both)) == {"job": {"STEPS": "32"}}


USES_NODES = "---\njob: {script: x, variables: {N: '$[[ inputs.nodes ]]'}}"


def test_inputs_may_be_declared_in_another_file(write):
    write("inputs.yml", "inputs: {nodes: {default: '4'}}")
    pipeline = read_file(write("ci.yml", f"spec: {{include: [local: inputs.yml]}}\n{USES_NODES}"))
    assert (variables(pipeline), pipeline.remarks.unresolved) == ({"job": {"N": "4"}}, [])


@pytest.mark.parametrize(
    ("condition", "nodes"),
    [
        ('$[[ inputs.size ]] == "small"', "4"),
        ('$[[ inputs.size ]] != "small"', "16"),
        ('$[[ inputs.size ]] == "small" && $[[ inputs.size ]] == "large"', "16"),
        ('$[[ inputs.size ]] == "large" || $[[ inputs.size ]] == "small"', "4"),
        ("$[[ inputs.size ]] =~ /small/", "$[[ inputs.nodes ]]"),
    ],
)
def test_the_first_rule_that_applies_gives_an_input_its_default(write, condition, nodes):
    rules = f"[{{if: '{condition}', default: '4'}}, {{default: '16'}}]"
    inputs = f"{{size: {{default: small}}, nodes: {{rules: {rules}}}}}"
    write("part.yml", f"spec: {{inputs: {inputs}}}\n{USES_NODES}")
    pipeline = read_file(write("ci.yml", "include: part.yml"))
    assert (variables(pipeline), pipeline.remarks.unresolved) == ({"job": {"N": nodes}}, [])
