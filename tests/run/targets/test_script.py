import pytest

from matrix import load_spec, render, solve
from matrix.catalog.lookup import workload_names
from matrix.check.launch.solution import check_launch
from matrix.plan.measurements.key import SetupKey, key_of_job_line, parse_job_line
from matrix.run.runner.backends.slurm import container_options
from matrix.run.runner.launchers import tasks
from matrix.run.runner.system import Refused
from matrix.run.targets.backends import Launched
from matrix.run.targets.own_shell import launcher_of
from matrix.run.targets.sbatch import directives
from matrix.run.targets.shell import shell_expanding
from matrix.text.problem import InputError
from tests.run.targets.scripts import bash, runner_jobs
from tests.specs import solved


def container(solution, **variables):
    given = {"JOBMATRIX_DIR": "/runs", "CHECKPOINT_DIR": "/runs/a", **variables}
    return container_options(runner_jobs(solution, **given)[0])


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
    for job, launched in zip(solution, runner_jobs(solution), strict=True):
        pairs = parse_job_line(launched.line())
        assert key_of_job_line(pairs, job.trainer) == SetupKey.of(job.setup)


@pytest.mark.parametrize(
    ("command", "launcher", "end"),
    [
        ("train.py -m 1", "torchrun", "--master_port=1 -- train.py -m 1"),
        ("-m pkg.train -m 1", "torchrun", "--module -- pkg.train -m 1"),
        ("./train.sh", "torchrun", "--no_python -- ./train.sh"),
        ("-m pkg a", "srun", "^python3 -m pkg a"),
        ("caffe train", "single", "^caffe train"),
    ],
)
def test_python_is_added_only_where_it_is_missing(command, launcher, end):
    solution = solved(launch={"command": command, "launcher": launcher})
    [job] = runner_jobs(solution, MASTER_ADDR="a", MASTER_PORT="1")
    assert ("^" + " ".join(tasks(job, command.split()).command)).endswith(end)


def test_dataparallel_is_one_process():
    solution = solved(
        trainer="hf",
        training={"sharding": "dataparallel"},
        node_types={"DGX1": {"nodes": [1]}},
        launch={"command": "train.py"},
    )
    assert launcher_of(solution.spec, solution.jobs) == "single"


def test_a_container_sees_the_checkout_and_the_checkpoints(monkeypatch):
    monkeypatch.chdir("/usr")
    given = {"image": "registry.test#a/b:$TAG", "mounts": ["$DATA/a b:/data:ro"]}
    solution = solved(launch={"command": "train.py", "container": given})
    assert container(solution, TAG="1", DATA="/d")[:3] == [
        "--container-image=registry.test#a/b:1",
        "--container-workdir=/usr",
        "--container-mounts=/usr:/usr,/runs:/runs,/d/a b:/data:ro",
    ]
    with pytest.raises(Refused, match="needs the variable DATA"):
        container(solution, TAG="1")


def test_and_a_checkpoint_directory_of_the_user_s_own():
    solution = solved(launch={"command": "train.py", "container": "a.sqsh"})
    assert container(solution, CHECKPOINT_DIR="/mine")[2].endswith(",/mine:/mine")


def test_the_job_s_variables_win_over_an_image_s():
    variables = {"NCCL_DEBUG": "INFO", "PATH": {"value": "/mine:$PATH", "expand": True}}
    setup = ["export HF_HOME=/cache; export LD_LIBRARY_PATH=/a:${LD_LIBRARY_PATH}"]
    launch = {"command": "train.py", "container": "a.sqsh", "setup": setup}
    solution = solved(variables=variables, launch=launch)
    option = container(solution, HF_HOME="/cache", MASTER_ADDR="a", LD_LIBRARY_PATH="/a")[-1]
    names = set(option.removeprefix("--container-env=").split(","))
    assert names >= {"LR", "NCCL_DEBUG", "HF_HOME", "MASTER_ADDR", "CHECKPOINT_DIR"}
    assert names.isdisjoint({"PATH", "LD_LIBRARY_PATH"})


def test_only_variables_expand():
    text = "$A ${A}x $$A $(echo no) `echo no` ${A:-no} \"'\\\n$"
    expected = "a b a bx $A $(echo no) `echo no` ${A:-no} \"'\\\n$"
    assert bash(f"printf %s {shell_expanding(text)}", {"A": "a b"}) == expected


@pytest.mark.parametrize(
    ("slurm", "expected"),
    [
        ({}, "--no-requeue --exclusive --mem=0 --nodes=1 --ntasks-per-node=1 --gpus-per-node=8"),
        (
            {"options": ["--requeue", "-c4"], "gpu_request": "gres"},
            "--requeue -c4 --nodes=1 --ntasks-per-node=1 --gres=gpu:8",
        ),
    ],
)
def test_the_users_options_replace_the_usual_ones(slurm, expected):
    solution = solved(slurm=slurm, launch={"command": "train.py"})
    assert " ".join(directives(solution.spec, Launched.of(solution).jobs[0], None)[1:]) == expected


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
