import shlex

import pytest

NANOGPT = "gpt2 --gpu a100 --gpus 8 --global-batch 480 --seq-len 1024 --step-time 0.576"


@pytest.fixture
def mfu(jobmatrix):
    return lambda line: jobmatrix("mfu", *shlex.split(line))


def test_nanogpts_own_figure(mfu):
    result = mfu(f"{NANOGPT} --params 120e6")
    assert (result.status, result.err) == (0, "")
    assert "28.49%" in result.out
    assert "transformers under 1B in 16 bits on A100" in result.out


def test_json(mfu):
    figures = mfu(f"{NANOGPT} --params 120M --format json").json
    assert figures["mfu"] == pytest.approx(0.2849, abs=5e-5)
    assert figures["tokens_per_s"] == pytest.approx(480 * 1024 / 0.576)
    assert figures["peak_tflops"] == 312
    published = figures["published"]
    assert published["lowest"] < published["median"] < published["highest"]


@pytest.mark.parametrize(
    "speed",
    [
        "--global-batch 480 --step-time 576ms",
        "--global-batch 480 --step-time '0.576 s'",
        "--tokens-per-s 853,333",
        "--tokens-per-s 853.333k",
    ],
)
def test_a_speed_as_people_type_it(mfu, speed):
    assert "28.49%" in mfu(f"gpt2 --params 120e6 --gpu A100 --gpus 8 {speed}").out


@pytest.mark.parametrize("reported", ["29%", "29", "0.29"])
def test_a_figure_computed_against_another_gpu(mfu, reported):
    line = f"--gpu rtx-4090 --reported {reported} --assumed-gpu a100"
    assert "54.8%" in mfu(line).out
    figures = mfu(f"gpt2 {line} --format json").json
    assert figures["mfu"] == pytest.approx(0.29 * 312 / 165.2)
    assert (figures["peak_tflops"], figures["tokens_per_s"]) == (165.2, None)
    assert figures["published"]["kind"].endswith("on any GPU")


@pytest.mark.parametrize(
    ("flags", "peak_tflops"),
    [
        ("--gpu v100", 125),
        ("--gpu p100", 9.5),
        ("--gpu a100 --precision tf32", 156),
        ("--gpu a100 --precision mixed-bf16", 312),
        ("--gpu h100 --precision fp8", 1979),
    ],
)
def test_the_peak_follows_gpu_and_precision(mfu, flags, peak_tflops):
    assert mfu(f"gpt2 --tokens-per-s 5000 {flags} --format json").json["peak_tflops"] == peak_tflops


def test_recompute_raises_hardware_utilisation_only(mfu):
    line = "llama2-70b --gpu h100 --tokens-per-s 800"
    plain, full = (mfu(f"{line} --recompute {r} --format json").json for r in ("none", "full"))
    assert plain["hfu"] == plain["mfu"] == full["mfu"]
    assert full["hfu"] == pytest.approx(4 / 3 * full["mfu"], rel=0.002)
    assert f"{full['hfu']:.2%} of the hardware" in mfu(f"{line} --recompute full").out


def test_an_image_model_counts_images(mfu):
    line = "resnet-50 --gpu v100 --global-batch 256 --step-time 0.2"
    assert "1,280 images/s" in mfu(line).out
    assert mfu(f"{line} --format json").json["tokens_per_s"] is None


@pytest.mark.parametrize(
    ("line", "suspect"),
    [
        (f"{NANOGPT} --global-batch 491520", "491,520 tokens are 480 sequences"),
        (f"{NANOGPT} --precision fp32", "--precision is probably not fp32"),
        (f"{NANOGPT} --params 1.2B", "gpt2 has 124,439,808"),
        (f"{NANOGPT} --gpus 1", "needs at least 3 GPUs; or --step-time is one micro batch's"),
        ("llama2-7b --gpu a100 --tokens-per-s 6000 --recompute full", "--recompute is probably"),
        ("gpt2 --gpu a100 --seq-len 65536 --tokens-per-s 42000", "masked scores"),
        ("--gpu t4 --reported 50% --assumed-gpu a100", "--gpu or --assumed-gpu"),
    ],
)
def test_above_the_peak_it_names_the_likely_mistake(mfu, line, suspect):
    result = mfu(f"{line} --format json")
    assert result.status == 1
    assert suspect in result.err
    assert result.json["mfu"] > 0


def test_milliseconds_taken_for_seconds_get_a_warning(mfu):
    result = mfu(f"{NANOGPT} --step-time 576")
    assert result.status == 0
    assert "--step-time is in seconds" in result.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{NANOGPT} --step-time 0", "not above 0"),
        (f"{NANOGPT} --step-time nan", "not a number"),
        (f"{NANOGPT} --step-time 1e9999", "past the limits"),
        (f"{NANOGPT} --step-time 1e-99", "past the limits"),
        (f"{NANOGPT} --step-time 0,576", "write decimals with a point"),
        (f"{NANOGPT} --step-time ms", '"ms" is not a number'),
        (f"{NANOGPT} --gpus 0", "--gpus"),
        (f"{NANOGPT} --params 1e30", "over the limit"),
        (f"{NANOGPT} --tokens-per-s 5", "either --step-time or --tokens-per-s"),
        (f"{NANOGPT} --gpu v100 --precision bf16", "has no bf16"),
        (f"{NANOGPT} --gpu a1000", "did you mean"),
        (f"{NANOGPT} --reported 29% --assumed-gpu a100", "not both"),
        ("gpt2 --gpu a100", "either --step-time or --tokens-per-s"),
        ("gpt2 --gpu a100 --step-time 1", "needs --global-batch"),
        ("--gpu a100 --tokens-per-s 5", "MODEL is missing"),
        ("--gpu a100 --reported 29%", "go together"),
        ("googlenet --gpu a100 --tokens-per-s 5", "image model"),
    ],
)
def test_bad_input_is_named(mfu, line, message):
    result = mfu(line)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("line", "doubt"),
    [
        ("llama3-8b --gpu h100 --gpus 8 --tokens-per-s 6000", "one GPU's, the MFU is 35.1%"),
        (f"{NANOGPT} --global-batch 60", "--global-batch is over all GPUs"),
        (f"{NANOGPT} --params 124", "--params is 124, but gpt2 has 124,439,808"),
    ],
)
def test_an_odd_figure_below_the_peak_gets_a_warning(mfu, line, doubt):
    result = mfu(line)
    assert result.status == 0
    assert doubt in result.err


def test_a_bare_1_is_one_percent(mfu):
    assert mfu("--gpu a100 --reported 1 --assumed-gpu a100 --format json").json["mfu"] == 0.01


def test_a_gpu_outside_the_catalog_needs_only_its_peak(mfu):
    run = "gpt2 --gpus 8 --global-batch 480 --step-time 0.576 --params 120e6"
    figures = mfu(f"{run} --peak-tflops 624 --format json").json
    assert figures["mfu"] == pytest.approx(0.2849 / 2, abs=5e-5)
    assert "624 TFLOPS a GPU: Gaudi 3, bf16" in mfu(f"{run} --peak-tflops 624 --gpu 'Gaudi 3'").out
    assert "58.0%" in mfu("--reported 29% --assumed-gpu a100 --peak-tflops 156").out


@pytest.mark.parametrize("gpu", ["", "--gpu gaudi3", "--peak-tflops 0", "--peak-tflops 0.312"])
def test_a_missing_or_wrong_peak_names_the_flag(mfu, gpu):
    result = mfu(f"gpt2 --gpus 8 --global-batch 480 --step-time 0.576 {gpu}")
    assert result.status
    assert "--peak-tflops" in result.err
