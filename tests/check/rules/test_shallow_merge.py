from tests.matrices import beside_a_sound_job, check, only


def test_it_names_what_is_lost():
    text = (
        ".t: &t {script: x, variables: {A: a, B: b, C: c}}\nj:\n  <<: *t\n  variables: {B: own}\n"
    )
    assert only(beside_a_sound_job(text), "shallow-merge", "warning").message.endswith(
        "losing A and C"
    )


def test_losing_a_needed_setting_is_one_error():
    text = """
    .t: &t {script: x, variables: {GRADIENT_STEPS: "2"}}
    train:
      <<: *t
      variables: {NODE_TYPE: DGX1, NNODES: "1", BATCHSIZE: "8", LR: "1e-3"}
    """
    assert "losing GRADIENT_STEPS" in only(check(text), "shallow-merge").message
