import pytest

SPEC = """\
# Our model.
name:   demo   # odd spacing survives
model: llama2-7b
trainer: megatron
training: {tp: auto, pp: auto, sharding: auto, recompute: auto}
node_types:
    DGXA100: {nodes: [2, 4]}
phases:
    - {name: "1", seq_len: 4096, global_batch: 256, lr: [3e-4, 1.0e-4], steps: 100}
# The end."""


@pytest.fixture
def spec(tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_bytes(SPEC.encode())
    return path


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pinning_keeps_every_byte_and_every_job(jobmatrix, spec, newline):
    original = SPEC.replace("\n", newline).encode("utf-8-sig")
    spec.write_bytes(original)
    before = jobmatrix("render", spec).out
    assert "added 2 pins" in jobmatrix("plan", spec, "--pin").err
    pinned = spec.read_bytes()
    assert pinned.startswith(original)
    assert pinned.count(b"\n") == pinned.count(newline.encode())
    assert jobmatrix("render", spec).out == before
    assert "nothing is left" in jobmatrix("plan", spec, "--pin").err
    assert spec.read_bytes() == pinned


def test_other_estimates_no_longer_move_a_pinned_pipeline(jobmatrix, spec):
    def on_a_bigger_faster_card():
        text = spec.read_text()
        gpu = "gpu: {base: a100, memory_mib: 400000, bf16_tflops: 5000}, nodes: [2"
        spec.with_name("other.yaml").write_text(text.replace("nodes: [2", gpu))
        return variables("other.yaml")

    def variables(path):
        return [
            job["variables"] for job in jobmatrix("plan", path, "--format", "json").json["jobs"]
        ]

    assert on_a_bigger_faster_card() != variables(spec)
    jobmatrix("plan", spec, "--pin")
    assert on_a_bigger_faster_card() == variables(spec)


def test_later_pins_join_the_list_above_the_next_key(jobmatrix, spec):
    jobmatrix("plan", spec, "--pin", "--nodes", "2")
    tail = "# About money.\nbudget: 100000\n"
    spec.write_text(spec.read_text().rstrip() + "  # checked\n" + tail)
    assert "added 1 pin " in jobmatrix("plan", spec, "--pin").err
    lines = spec.read_text().splitlines()
    assert lines[-4].endswith("# checked")
    assert "nodes: 4" in lines[-3]
    assert spec.read_text().endswith(tail)


def test_the_spec_s_own_value_beats_a_pin(jobmatrix, spec):
    jobmatrix("plan", spec, "--pin")
    spec.write_text(spec.read_text().replace("tp: auto", "tp: 8"))
    assert {job["tp"] for job in jobmatrix("plan", spec, "--format", "json").json["jobs"]} == {8}


def test_a_workload_cannot_be_pinned(jobmatrix):
    result = jobmatrix("plan", "bert", "--pin")
    assert result.status == 2
    assert "jobmatrix init bert" in result.err


@pytest.mark.parametrize("emptied", ["pinned:", "pinned: []", "pinned: []  # none yet"])
@pytest.mark.parametrize("tail", ["", "\nexclude:\n"])
def test_pinning_again_after_deleting_every_pin(jobmatrix, spec, emptied, tail):
    spec.write_text(f"{SPEC}\n{emptied}{tail}")
    assert "added 2 pins" in jobmatrix("plan", spec, "--pin").err
    assert f"\n{emptied.replace(' []', '')}\n  - {{phase" in spec.read_text()
    assert "nothing is left" in jobmatrix("plan", spec, "--pin").err


def test_pinning_adds_no_line_to_a_value_that_keeps_them(jobmatrix, spec):
    spec.write_text(f"{SPEC}\nvariables:\n  TEXT: |+\n    a\n")
    before = jobmatrix("render", spec).out
    assert "added 2 pins" in jobmatrix("plan", spec, "--pin").err
    assert jobmatrix("render", spec).out == before
