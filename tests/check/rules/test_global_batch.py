from tests.matrices import bert, check, job, only, repaired


def test_the_message_shows_the_arithmetic():
    change = {"bert--DGX2_n16": {"BATCHSIZE": 256}}
    problem = only(check(bert("nvidia-bert-tf", change)), "global-batch")
    assert problem.message == "global batch is 262,144, but 6 of the 7 phase 1 jobs use 65,536"
    assert problem.hint == "16 nodes x 16 GPUs x 256 x 4 steps; BATCHSIZE 64 gives 65,536"


def weak(*micro_batches):
    return "".join(
        job(f"scale-{2**index}", NNODES=2**index, MICRO_BATCH=size, GRADIENT_STEPS=1, LR="1e-3")
        for index, size in enumerate(micro_batches)
    )


def test_an_outlier_in_weak_scaling():
    assert (
        "3 of the 4 jobs use 32 per GPU"
        in only(check(weak(32, 32, 48, 32)), "global-batch").message
    )


def test_no_majority_no_error():
    assert not check(weak(32, 24, 20, 7)).problems


def test_two_accounts_of_the_fault_allow_no_repair():
    report = check(weak(32, 32, 8))
    only(report, "global-batch")
    assert not report.fixable


def test_against_the_spec_even_a_majority_is_wrong():
    text = bert().replace('LR: "6e-3"', 'LR: "5e-3"')
    assert not check(text).problems
    assert [problem.rule for problem in check(text, spec="bert").problems] == ["learning-rate"] * 7
    assert repaired(text, spec="bert") == bert()


def test_another_workload_is_not_compared():
    other = job("gpt--DGX1", BATCHSIZE=8, GRADIENT_STEPS=1, LR="1e-4", PHASE=1)
    assert not check(bert() + other).problems


def test_a_slip_that_recurs_is_no_sweep_if_the_names_deny_it():
    def matrix(slip):
        return "".join(
            job(
                f"b_{n}x8x8x{8 // n}_seed{seed}",
                NNODES=n,
                BATCHSIZE=64 // n * (slip if seed == 0 else 1),
                GRADIENT_STEPS=8 // n,
                LR=1,
            )
            for n in (1, 2)
            for seed in range(4)
        )

    assert [problem.rule for problem in check(matrix(2)).problems] == ["global-batch"] * 2
    assert repaired(matrix(2)) == matrix(1)


def test_a_micro_batch_that_the_others_could_not_have_used_is_kept():
    def matrix(steps):
        return "".join(
            job(f"t-n{n}", NNODES=n, MICRO_BATCH=micro, GRADIENT_STEPS=accumulated, LR=1)
            for n, micro, accumulated in ((1, 12, steps), (2, 10, 3), (4, 5, 3))
        )

    assert repaired(matrix(7)) == matrix(5)
