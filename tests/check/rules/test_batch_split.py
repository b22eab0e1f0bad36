from tests.matrices import bert, check, job, marked, only, repaired


def test_steps_that_would_round_to_zero():
    hint = only(check(job(GLOBAL_BATCH=128, MICRO_BATCH=32, LR="3e-4")), "batch-split").hint
    assert "MICRO_BATCH 16 gives 128" in hint
    assert "use 4 GPUs" in hint


def test_256_on_7_gpus():
    hint = only(check(job(GPUS_PER_NODE=7, GBS=256, MBS=1, LR="3e-4")), "batch-split").hint
    assert hint == "GBS may be 252 or 259; or use 4 or 8 GPUs"


def test_nanogpt_s_default_on_16_gpus():
    text = job(script="train.py --batch_size=12 --learning_rate=6e-4", NNODES=2)
    report = check(text, trainer="nanogpt")
    assert "40, the default, is not a multiple of 16 GPUs" in only(report, "batch-split").message
    assert "--batch_size 10 with --gradient_accumulation_steps 48" in report.problems[0].hint
    assert check(text).jobs[0].global_batch is None  # the trainer would be a guess


def test_steps_that_do_not_divide_the_batch():
    text = bert(changes={"bert--DGX1_4x8x16x128": {"GRADIENT_STEPS": 127}})
    assert marked(only(check(text), "batch-split")) == '"127"'
    assert repaired(text) == bert()


def test_xlnet_needs_an_even_micro_batch():
    report = check(job(TRAIN_BATCH_SIZE=24, NUM_CORE_PER_HOST=8, LEARNING_RATE="1e-4"))
    assert "bi_data" in only(report, "batch-split").hint


def test_two_values_that_changed_places_go_back():
    text = bert(changes={"bert--DGX1": {"BATCHSIZE": 512, "GRADIENT_STEPS": 8192}})
    assert repaired(text) == bert()
