from tests.check.readers.gitlab.helpers import read, variables


def test_inheritance():
    pipeline = read("""
        variables: {A: top, B: top}
        default: {tags: [shared], before_script: [setup]}
        all: {script: x, variables: {B: own}}
        none: {script: x, inherit: {variables: false, default: false}}
        some: {script: x, inherit: {variables: [A], default: [tags]}}
    """)
    assert variables(pipeline) == {
        "all": {"A": "top", "B": "own"},
        "none": {},
        "some": {"A": "top"},
    }
    assert [(len(job.tags), len(job.script)) for job in pipeline.jobs] == [
        (1, 2),
        (0, 1),
        (1, 1),
    ]


def test_a_matrix_beats_the_job_s_variables():
    pipeline = read("""
        job:
          variables: {N: 0, TWICE: $N$N}
          parallel: {matrix: [{N: [1, 2], M: x}, {N: 3}]}
        copies: {parallel: 2}
    """)
    assert {name: given.get("TWICE") for name, given in variables(pipeline).items()} == {
        "job: [1, x]": "11",
        "job: [2, x]": "22",
        "job: [3]": "33",
        "copies 1/2": None,
        "copies 2/2": None,
    }


def test_expansion():
    pipeline = read("""
        job:
          variables:
            USES: $A ${A} %A% $$A $UNKNOWN $RAW
            A: a
            RAW: {value: $A, expand: false}
            PATH: $PATH:bin
    """)
    assert variables(pipeline)["job"] == {
        "USES": "a a a $A $UNKNOWN $A",
        "A": "a",
        "RAW": "$A",
        "PATH": "$PATH:bin",
    }
    assert not pipeline.remarks.unresolved


def test_extends_merges_mappings_replaces_lists_and_drops_nulls():
    pipeline = read("""
        .a: {tags: [a, a], image: a, variables: {X: a, Y: a, Z: a}}
        .b: {tags: [b], variables: {X: b}}
        job: {extends: [.a, .b], image: null, variables: {Z: null}}
    """)
    [job] = pipeline.definitions.values()
    assert variables(pipeline) == {"job": {"X": "b", "Y": "a"}}
    assert ([tag.text for tag in job.tags], job.config.get("image")) == (["b"], None)
