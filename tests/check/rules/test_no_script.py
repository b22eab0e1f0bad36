from tests.matrices import beside_a_sound_job, only


def test_a_job_needs_something_to_run():
    text = "a: {stage: test}\n.template: {stage: test}\nchild: {trigger: other/project}\n"
    assert only(beside_a_sound_job(text), "no-script").job == "a"


def test_a_template_that_is_not_read_may_hold_the_script():
    text = "include: {template: Jobs/SAST.gitlab-ci.yml}\nsast: {rules: [when: never]}\n"
    only(beside_a_sound_job(text), "unchecked", "note")
