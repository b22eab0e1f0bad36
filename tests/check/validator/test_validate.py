import random
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

from matrix.check.validator.validate import validate
from matrix.core.job import Job
from tests.matrices import SOUND, bert, bert_jobs, check, only, repaired

CLEAN = sorted((Path(__file__).parent / "clean").iterdir())
TRAINERS = ("nvidia-bert", "nvidia-bert-tf", "hf", "megatron", "nanogpt", "deepspeed")


@pytest.mark.parametrize("path", CLEAN, ids=lambda path: path.stem)
def test_clean_files_stay_silent(path):
    report = validate(path)
    assert not report.problems
    assert report.jobs
    assert all(isinstance(job, Job) and job.lr for job in report.jobs)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_the_trainer_is_inferred_and_named(trainer):
    report = check(bert(trainer))
    assert not report.problems
    assert [job.global_batch for job in report.jobs] == [65536] * 7 + [32768] * 7
    assert [job.lr.value for job in report.jobs] == [Decimal("6e-3")] * 7 + [Decimal("4e-3")] * 7
    assert f"assumed trainer {trainer} for 14 jobs" in report.assumptions[0]


def training(job):
    """What a trainer's result depends on. A job that cannot start has no batch."""
    return job.global_batch, job.lr, job.nodes, job.phase, job.seq_len


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.slow
def test_any_one_number_that_alters_the_training_is_caught_on_its_job(trainer):
    rng, jobs = random.Random(trainer), bert_jobs(trainer)
    before = {job.name: training(job) for job in check(bert(trainer)).jobs}
    caught = 0
    for _ in range(100):
        name = rng.choice([*jobs])
        variable, value = rng.choice([*jobs[name][2].items()])
        if isinstance(value, int):
            new = rng.choice([value * 2, value * 4, value // 2, value + 1, value - 1, value * 10])
        else:
            new = Decimal(value) * Decimal(rng.choice(["2", "0.5", "10", "0.1", "1.1", "0.99"]))
        text = bert(trainer, {name: {variable: new}})
        report = check(text)
        assert {problem.job for problem in report.problems} <= {name}, (name, variable, new)
        if {job.name: training(job) for job in report.jobs} != before:
            caught += 1
            assert [p.severity for p in report.problems] == ["error"], (name, variable, new)
            # A repair may be withheld, but it is never another than the original.
            assert repaired(text) in (text, bert(trainer)), (name, variable, new)
    assert caught > 70


def test_the_slips_of_a_published_tensorflow_matrix():
    slips = {
        "bert--DGX2_n16": {"BATCHSIZE": 256, "LEARNING_RATE": "3.75e-4"},
        "bert--DGX2_n64": {
            "NNODES": 32,
            "NUM_ACCUMULATION_STEPS": 2,
            "LEARNING_RATE": "1.171875e-5",
        },
        "bert--DGX1_n1p2": {"NUM_ACCUMULATION_STEPS": 2048},
        "bert--DGX1_n16p2": {"LEARNING_RATE": "1.5625e-5"},
        "bert--DGX2_n1p2": {"LEARNING_RATE": "2.5e-5"},
    }
    text = bert("nvidia-bert-tf", slips)
    assert {problem.job for problem in check(text).problems} == slips.keys()
    ambiguous = {"bert--DGX2_n64": slips["bert--DGX2_n64"]}
    assert repaired(text) == bert("nvidia-bert-tf", ambiguous)


BROKEN = bert(changes={"bert--DGX2_4x16x64x16": {"BATCHSIZE": 2048}})
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "indentation": lambda text: text.replace("  ", "     ").encode(),
    "unquoted": lambda text: text.replace('"', "").encode(),
    "single-quoted": lambda text: text.replace('"', "'").encode(),
    "accents": lambda text: f"# é 漢 🚀\n{text}".encode(),
    "flow": lambda text: yaml.safe_dump(
        yaml.safe_load(text.replace("  <<: *CLUSTER", "  script: x")),
        default_flow_style=True,
        sort_keys=False,
    ).encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_however_it_is_saved_the_result_is_the_same(tmp_path, save):
    path = tmp_path / "ci.yml"
    path.write_bytes(save(BROKEN))
    report, expected = validate(path), check(BROKEN)
    assert [job.to_json() for job in report.jobs] == [job.to_json() for job in expected.jobs]
    assert only(report, "global-batch").full_message == expected.problems[0].full_message
    [change] = validate(path, fix=True).changes
    assert change.new.encode(change.new.text) == save(bert())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SOUND.replace("  script", "\tscript"), "plain spaces"),
        (f"```yaml\n{SOUND}```\n", "pasted"),
        ("<!DOCTYPE html>\n<html><body>Sign in</body></html>\n", "pasted"),
        (SOUND.replace("    LR", "\u00a0\u00a0\u00a0\u00a0LR"), "plain spaces"),
        (SOUND.replace("  ", "\u00a0\u00a0"), "plain spaces"),
        (SOUND.replace('"64"', "\u201c64\u201d"), "curly quotes"),
        ("".join(f"{n} {line}\n" for n, line in enumerate(SOUND.splitlines(), 1)), "pasted"),
        (f"Skip to content\nRaw Blame\n{SOUND}", "pasted"),
        (f"{SOUND}Footer\n", "pasted"),
        (f"\n<!DOCTYPE html>\n<html><body># Copyright\n# and more\n\n{SOUND}", "pasted"),
        (SOUND + "\x07", "control characters"),
        ("", "empty"),
        ("# nothing\n", "empty"),
        ("- a\n- b\n", "a mapping of jobs"),
        ("a: {{ value }}\n", "render it first"),
    ],
)
def test_debris_gets_its_cause(text, cause):
    assert cause in " ".join(problem.full_message for problem in check(text).problems[:2])


def test_an_unreadable_file_does_not_stop_the_others(write, tmp_path):
    report = validate([tmp_path / "none.yml", write("ci.yml", SOUND)])
    assert "no such file" in report.unreadable[0].message
    assert len(report.jobs) == 1


def test_a_file_that_another_includes_is_checked_there(write):
    part = write("part.yml", SOUND.replace("script: sbatch run.sub", "extends: .base"))
    main = write(".gitlab-ci.yml", "include: part.yml\n.base: {script: x}\n")
    report = validate([part, main])
    assert (len(report.jobs), report.problems) == (1, ())


def test_mangled_text_never_gives_a_traceback():
    rng = random.Random(3)
    texts = [path.read_text() for path in CLEAN] + [bert()]
    pieces = [
        "<<: ",
        "*DGX1",
        "&a ",
        "[",
        "]",
        "{",
        "}",
        ": ",
        "\n",
        "- ",
        "$",
        "0",
        "null",
        "!reference [a]",
        "9" * 30,
    ]
    answered = 0
    for _ in range(400):
        text = rng.choice(texts)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.randint(0, 6) :]
        report = check(text, fix=True)
        answered += bool(report.jobs or report.problems)
    assert answered == 400
