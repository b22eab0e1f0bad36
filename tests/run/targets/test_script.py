import pytest

from matrix import load_spec, render, solve
from matrix.catalog.lookup import workload_names
from matrix.check.launch.solution import check_launch
from matrix.plan.measurements.key import JOB_LINE_PREFIX, SetupKey, key_of_job_line, parse_job_line
from matrix.run.targets.own_shell import launcher_of
from matrix.run.targets.script import script_context
from matrix.run.targets.shell import shell_expanding
from matrix.run.targets.slurm import directives
from matrix.text.problem import InputError
from tests.run.targets.scripts import bash
from tests.specs import solved


def train(command, **keys):
    solution = solved(launch={"command": command, **keys})
    return script_context(solution.spec, solution.jobs)["train"]


@pytest.mark.parametrize("name", workload_names())
@pytest.mark.slow
def test_every_jobs_identity_line_says_what_it_runs(name):
    assert_identities(solve(load_spec(name)))


def test_also_when_only_their_run_tells_jobs_apart():
    trainer = {"base": "generic", "settings": {"recompute": None}}
    solution = solved({"lr": [1, 2, 3]}, trainer=trainer, pinned=[{"lr": 2, "recompute": "full"}])
    assert [job.training.recompute for job in solution] == ["none", "full", "none"]
    assert_identities(solution)


def assert_identities(solution):
    lines = script_context(solution.spec, solution.jobs)["identity"]
    for job in solution:
        line = bash(f'job_line="{JOB_LINE_PREFIX} job=x"\n{lines}\necho "$job_line"', job.variables)
        assert key_of_job_line(parse_job_line(line), job.trainer) == SetupKey.of(job.setup)


@pytest.mark.parametrize(
    ("command", "launcher", "started", "mode"),
    [
        ("train.py -m 1", "torchrun", "train.py -m 1", ""),
        ("-m pkg.train -m 1", "torchrun", "pkg.train -m 1", "--module "),
        ("./train.sh", "torchrun", "./train.sh", "--no_python "),
        (["-m", "pkg", "a b"], "srun", "python3 -m pkg 'a b'", None),
        ("caffe train", "single", "caffe train", None),
    ],
)
def test_python_is_added_only_where_it_is_missing(command, launcher, started, mode):
    context = train(command, launcher=launcher)
    assert context["command"] == started
    assert mode in (None, context["torchrun_mode"])


def test_dataparallel_is_one_process():
    solution = solved(
        trainer="hf",
        training={"sharding": "dataparallel"},
        node_types={"DGX1": {"nodes": [1]}},
        launch={"command": "train.py"},
    )
    assert launcher_of(solution.spec, solution.jobs) == "single"


def test_a_container_sees_the_checkout_and_the_checkpoints():
    container = {"image": "registry.test#a/b:$TAG", "mounts": ["$DATA/a b:/data:ro"]}
    options = " ".join(train("train.py", container=container)["srun_options"])
    variables = {"TAG": "1", "DATA": "/d", "JOBMATRIX_DIR": "/runs"}
    assert bash(f'cd /usr; printf "%s\\n" {options}', variables).splitlines()[:3] == [
        "--container-image=registry.test#a/b:1",
        "--container-workdir=/usr",
        "--container-mounts=/usr:/usr,/runs:/runs,/d/a b:/data:ro",
    ]


def test_and_a_checkpoint_directory_of_the_user_s_own():
    variables = {"CHECKPOINT_DIR": "/mine"}
    solution = solved(variables=variables, launch={"command": "train.py", "container": "a.sqsh"})
    mounts = script_context(solution.spec, solution.jobs)["train"]["srun_options"][2]
    assert bash(f"printf %s {mounts}", {**variables, "JOBMATRIX_DIR": "/r"}).endswith(
        ",/mine:/mine"
    )


def test_the_job_s_variables_win_over_an_image_s():
    variables = {"NCCL_DEBUG": "INFO", "PATH": {"value": "/mine:$PATH", "expand": True}}
    setup = ["export HF_HOME=/cache; export LD_LIBRARY_PATH=/a:${LD_LIBRARY_PATH}"]
    launch = {"command": "train.py", "container": "a.sqsh", "setup": setup}
    solution = solved(variables=variables, launch=launch)
    option = script_context(solution.spec, solution.jobs)["train"]["srun_options"][-1]
    names = set(bash(f"printf %s {option}").removeprefix("--container-env=").split(","))
    assert names >= {"LR", "NCCL_DEBUG", "HF_HOME", "MASTER_ADDR", "CHECKPOINT_DIR"}
    assert names.isdisjoint({"PATH", "LD_LIBRARY_PATH"})


def test_only_variables_expand():
    text = "$A ${A}x $$A $(echo no) `echo no` ${A:-no} \"'\\\n$"
    expected = "a b a bx $A $(echo no) `echo no` ${A:-no} \"'\\\n$"
    assert bash(f"printf %s {shell_expanding(text)}", {"A": "a b"}) == expected


@pytest.mark.parametrize(
    ("slurm", "expected"),
    [
        ({}, "--no-requeue --exclusive --nodes=1 --ntasks-per-node=1 --gpus-per-node=8"),
        (
            {"options": ["--requeue", "-c4"], "gpu_request": "gres"},
            "--requeue -c4 --nodes=1 --ntasks-per-node=1 --gres=gpu:8",
        ),
    ],
)
def test_the_users_options_replace_the_usual_ones(slurm, expected):
    solution = solved(slurm=slurm, launch={"command": "train.py"})
    assert " ".join(directives(solution.spec, solution[0], None)[1:]) == expected


@pytest.mark.parametrize(
    "command",
    [
        "torchrun train.py",
        "srun python t.py",
        "python -u -m torch.distributed.run t.py",
        "uv run torchrun t.py",
        "conda run -n x /opt/bin/accelerate launch t.py",
    ],
)
def test_a_launcher_inside_a_launcher_is_refused(command):
    with pytest.raises(InputError, match="multiply the processes"):
        render(solved(launch={"command": command}))


@pytest.mark.parametrize(
    "command", ["t.py deepspeed", "-m t deepspeed", "conda run -n deepspeed python t.py"]
)
def test_but_an_argument_may_have_a_launcher_s_name(command):
    assert "deepspeed" in render(solved(launch={"command": command}))


def test_a_variable_that_the_script_would_replace():
    variables = {"MASTER_ADDR": "head", "MASTER_PORT": 1, "DEEPSPEED_CONFIG": "mine.json"}
    solution = solved(trainer="deepspeed", variables=variables, launch={"command": "t.py"})
    assert [problem.message.split()[2] for problem in check_launch(solution)] == [
        "MASTER_ADDR,",
        "DEEPSPEED_CONFIG,",
    ]
    for_a_script = check_launch(solved(trainer="deepspeed", variables=variables))
    assert [problem.severity for problem in for_a_script] == ["note"]


@pytest.mark.parametrize(
    ("trainer", "launch", "expected"),
    [
        ("generic", {"command": "t.py --lr=1"}, ["the command has --lr"]),
        ("generic", {"command": "t.py --lr=$LR", "flags": False}, []),
        ("hf", {"deepspeed_config": {"a": 1}}, ["hf reads no DeepSpeed config"]),
        ("deepspeed", {"deepspeed_config": {"train_batch_size": "auto"}}, []),
        ("deepspeed", {"deepspeed_config": {"train_batch_size": 8}}, ["deepspeed_config sets"]),
    ],
)
def test_what_is_overruled_gets_a_warning(trainer, launch, expected):
    problems = check_launch(solved(trainer=trainer, launch={"command": "t.py", **launch}))
    assert [
        p.message[: len(start)] for p, start in zip(problems, expected, strict=True)
    ] == expected
