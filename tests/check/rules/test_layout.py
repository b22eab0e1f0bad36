from tests.matrices import check, job, marked, only

MEGATRON = {"GBS": 256, "MBS": 1, "LR": "1e-4"}


def test_52_heads_and_tp_8():
    report = check(job(script="pretrain.py --num-attention-heads 52", TP_SIZE=8, **MEGATRON))
    assert (
        only(report, "layout").full_message == "tp 8 does not divide 52 heads; tp may be 1, 2 or 4"
    )


def test_2_query_groups_and_tp_8():
    report = check(job(NUM_HEADS=32, NUM_QUERY_GROUPS=2, TP_SIZE=8, **MEGATRON))
    assert "version" in only(report, "layout", "warning").message


def test_tp_and_pp_against_the_gpus():
    report = check(job(TP_SIZE=4, PP_SIZE=4, **MEGATRON))
    assert marked(only(report, "layout")) == '"4"'
    read = report.jobs[0].to_json()
    assert (read["dp"], read["gradient_steps"], read["global_batch"]) == (None, None, 256)


def test_pp_against_the_layers_of_a_named_model():
    text = job(NODE_TYPE="DGXH100", NNODES=3, TP_SIZE=8, PP_SIZE=3, **MEGATRON)
    assert "does not divide 32 layers" in only(check(text, model="llama2-7b"), "layout").message


def test_context_parallelism_divides_dp():
    def problems(cp):
        script = f"pretrain.py --context-parallel-size {cp}"
        return check(job(script=script, NNODES=2, GBS=8, MBS=1, LR=1)).problems

    assert not problems(4)
    only(problems(1), "batch-split")
    assert only(problems(3), "layout").message == "tp 1 x pp 1 x cp 3 does not divide 16 GPUs"
