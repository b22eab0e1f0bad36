import pytest

from matrix.check.validator.validate import validate
from tests.matrices import only, sbatch

TRAIN = "train.py --per_device_train_batch_size 4 --learning_rate 1e-4"


def script(nodes, steps=None):
    launch = f"srun torchrun --nnodes {nodes} --nproc_per_node 8"
    command = f"{launch} {TRAIN} --gradient_accumulation_steps {steps or 8 // nodes}"
    return sbatch(command, f"--nodes={nodes} --gres=gpu:8")


@pytest.fixture
def family(write, tmp_path):
    (tmp_path / ".git").mkdir()
    return {nodes: write(f"runs/gpt-n{nodes}.sbatch", script(nodes)) for nodes in (1, 2, 4)}


def test_siblings_are_a_matrix(family, tmp_path):
    family[4].write_text(script(4, steps=4))
    assert only(validate(tmp_path), "global-batch").location.file.endswith("gpt-n4.sbatch")


def test_other_and_ignored_files_are_passed_over(family, jobmatrix, write):
    write(".gitignore", "old/\n*.bak.sbatch\n")
    for name in ("runs/old/gpt-n8.sbatch", "runs/gpt-n8.bak.sbatch", "env/lib/gpt.sbatch"):
        write(name, script(8).replace("gpu:8", "gpu:4"))
    write("env/pyvenv.cfg", "")
    write("install.sh", "pip install torch\n")
    write("pod.yaml", "apiVersion: v1\nkind: Pod\n")
    result = jobmatrix("validate", ".", "--format", "json")
    assert (len(result.json["jobs"]), result.json["problems"]) == (3, [])


def test_a_changed_file_is_compared_with_its_siblings(family, jobmatrix):
    family[4].write_text(script(4, steps=4))
    assert jobmatrix("validate", "--changed", "runs/gpt-n4.sbatch").status == 1
    assert jobmatrix("validate", "--changed", "runs/gpt-n2.sbatch").status == 0


def test_a_script_named_alone_says_that_its_siblings_were_not_compared(family, jobmatrix):
    said = "not compared with the folder's other scripts"
    assert said in jobmatrix("validate", "runs/gpt-n4.sbatch").err
    assert said not in jobmatrix("validate", *map(str, family.values())).err
    assert said not in jobmatrix("validate", "runs").err


def test_a_hook_tells_only_the_guesses_behind_its_problems(family, jobmatrix, write):
    family[4].write_text(script(4, steps=4))
    write("other/bert.sbatch", script(2))
    result = jobmatrix("validate", "--changed", "runs/gpt-n4.sbatch", "other/bert.sbatch")
    assert "runs: assumed trainer" in result.err
    assert "other/" not in result.err


def test_a_hook_that_leaves_a_warning_out_does_not_say_no_problems(family, jobmatrix):
    family[4].write_text(script(4).replace("1e-4", "1e-3 --train_file other.json"))
    result = jobmatrix("validate", "--changed", "runs/gpt-n4.sbatch")
    assert "no errors in what was checked" in result.err


def test_a_found_file_that_cannot_be_read_is_named(family, jobmatrix, write):
    write("runs/broken.yaml", "a: [")
    assert "could not read runs/broken.yaml" in jobmatrix("validate", "runs").err


def test_fix_says_when_it_has_no_repair(jobmatrix, write):
    command = "pretrain_gpt.py --micro-batch-size 1 --global-batch-size 4 --lr 1e-4"
    write("a.sh", f"torchrun --nproc_per_node 8 {command}\n")
    assert "no repair is certain" in jobmatrix("validate", "a.sh", "--fix").err
    assert "no repair" not in jobmatrix("validate", "a.sh").err


def test_a_tab_in_a_quoted_line_is_shown_as_a_space(jobmatrix, write):
    command = "pretrain_gpt.py --micro-batch-size 1\t--global-batch-size 4 --lr 1e-4"
    write("a.sh", f"torchrun --nproc_per_node 8 {command}\n")
    assert "size 1 --global" in jobmatrix("validate", "a.sh").out


@pytest.mark.parametrize("saved", [lambda t: t, lambda t: "\ufeff" + t.replace("\n", "\r\n")])
def test_a_repair_keeps_the_mode_and_the_line_ends(family, jobmatrix, saved):
    family[4].write_bytes(saved(script(4).replace("1e-4", "7e-4")).encode())
    family[4].chmod(0o750)
    jobmatrix("validate", "runs", "--fix", "--unsafe-fixes")
    assert family[4].read_bytes() == saved(script(4)).encode()
    assert family[4].stat().st_mode & 0o777 == 0o750


def test_a_file_outside_the_project_is_not_read(jobmatrix, write):
    write("settings.sh", "LR=1e-4\n")
    write("project/.git/HEAD", "")
    write("project/job.sbatch", script(1).replace("srun", "source ../settings.sh; srun") + "\n")
    assert "is not in the project" in jobmatrix("validate", "project/job.sbatch").out


def test_a_folder_becomes_a_spec_whose_scripts_validate(family, jobmatrix):
    assert jobmatrix("import", "runs", "-o", "spec.yaml").status == 0
    assert jobmatrix("validate", "runs", "--spec", "spec.yaml").status == 0
    assert jobmatrix("render", "spec.yaml", "--format", "slurm", "-o", "jobs").status == 0
    result = jobmatrix("validate", "jobs", "--spec", "spec.yaml", "--strict", "--format", "json")
    assert [job["global_batch"] for job in result.json["jobs"]] == [256] * 3
    assert result.status == 0


def test_a_guess_is_told_once_for_the_whole_directory(family, write, tmp_path):
    write("other/bert.sbatch", script(2))
    [line] = validate(tmp_path).assumptions
    assert line == f"{tmp_path}: assumed trainer hf for 4 jobs; to be sure, pass --trainer"


def test_a_script_for_each_node_is_not_named_after_a_node_count(write, tmp_path):
    for index in (1, 2):
        launch = f"torchrun --nnodes 2 --node_rank {index - 1} --nproc_per_node 8"
        write(f"train_node{index}.sh", f"{launch} {TRAIN}\n")
    assert validate(tmp_path).problems == ()


@pytest.mark.parametrize("line", ["--exclusive \\", "--comment \\", "--exclusive stray \\"])
def test_a_directive_that_ends_in_a_backslash_hides_no_other(line, jobmatrix, write):
    write("gpt.sbatch", script(2).replace("#SBATCH", f"#SBATCH {line}\n#SBATCH", 1))
    [job] = jobmatrix("validate", "gpt.sbatch", "--format", "json").json["jobs"]
    assert (job["nodes"], job["global_batch"]) == (2, 256)
