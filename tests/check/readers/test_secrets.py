"""No output of validate or import repeats a credential, or a value from a git-ignored file."""

import subprocess

import pytest

from matrix.check.readers.secrets import find_secrets
from tests.matrices import MEGATRON, bert, sbatch

SECRET = "s3cr3t-Valu3-" + "x" * 70  # longer than a message quotes
TORCHRUN = "srun torchrun --nnodes 2 --nproc_per_node 8"
COMMANDS = [
    ["validate", "."],
    *(["validate", ".", "--format", each] for each in ("json", "junit", "codequality")),
    ["validate", ".", "--diff", "--unsafe-fixes"],
    ["import", "."],
]


def all_output(jobmatrix):
    results = [jobmatrix(*command) for command in COMMANDS]
    return "".join(result.out + result.err for result in results)


@pytest.mark.parametrize(
    "text",
    [
        "export HF_TOKEN=abc123",
        "OPENAI_KEY=abc123 JSON_KEY=text train.py --input-key question",
        "PGPASSWORD=abc123",
        'WANDB_API_KEY="abc123" python train.py',
        "HF_TOKEN=${HF_TOKEN:-abc123}",
        "MINE=abc123; export HF_TOKEN=$MINE",
        "train.py --hub-token abc123 --lr 1",
        "train.py --hub_token \\\n  'abc123'",
        "train.py logger.api_key=abc123",
        "  DB_PASSWORD: abc123  # ask Ops",
        "variables: {HF_TOKEN: abc123, LR: 1}",
        "HF_TOKEN:\n  value: abc123",
        "- name: HF_TOKEN\n  value: 'abc123'",
        "SSH_PRIVATE_KEY: |\n  abc123\nLR: 1",
        '{"api_key": "abc123"}',
        'api_key = "abc123"',
        "git clone https://me:abc123@example.com/x.git",
    ],
)
def test_the_ways_to_write_a_credential(text):
    assert [text[start:end].strip() for _, start, end in find_secrets(text)] == ["abc123"]


@pytest.mark.parametrize(
    "text",
    [
        "export HF_TOKEN=$(cat ~/.token) WANDB_API_KEY=$KEY",
        "HF_TOKEN: ${{ secrets.HF_TOKEN }}",
        "train.py --use-auth-token --tokenizer gpt2 --train-tokens 100 --eos-token x",
        "USE_AUTH_TOKEN=true",
        "secrets:\n  DATABASE:\n    vault: db",
    ],
)
def test_what_is_no_credential(text):
    assert find_secrets(text) == []


@pytest.mark.parametrize("ignore_file", [".gitignore", ".git/info/exclude"])
def test_an_ignored_file_gives_only_names(jobmatrix, write, ignore_file):
    write(".git/HEAD", "")
    write(ignore_file, "local.*\n")
    write("local.sh", "export BUCKET=private-one\nPROJECT=private-two\n")
    write("local.json", '{"train_micro_batch_size_per_gpu": 7654321}')
    flags = "--data $BUCKET/web --project $PROJECT --deepspeed_config local.json"
    write("a.sbatch", sbatch(f"export A=1\nsource local.sh\n{TORCHRUN} {MEGATRON} {flags}"))
    output = all_output(jobmatrix)
    assert "private-" not in output
    assert "654" not in output
    [job] = jobmatrix("validate", ".", "--format", "json").json["jobs"]
    assert (job["global_batch"], job["variables"]) == (256, {"A": "1", "BUCKET": "$BUCKET"})


def test_a_committed_file_is_read_even_if_a_pattern_names_it(jobmatrix, write, require):
    write(".gitignore", "*.env\n")
    write("sizes.env", "BATCH=512\n")
    write("a.sbatch", sbatch(f"source sizes.env\n{TORCHRUN} {MEGATRON.replace('256', '$BATCH')}"))
    for arguments in (["init", "-q"], ["add", "-f", "sizes.env"]):
        subprocess.run([require("git"), *arguments], check=True)
    assert jobmatrix("validate", ".", "--format", "json").json["jobs"][0]["global_batch"] == 512


def test_a_script_with_a_credential_on_the_line_of_its_mistake(jobmatrix, write):
    for nodes, batch in ((1, 256), (2, 256), (4, 256), (8, 100)):
        lines = (
            f"export HF_TOKEN={SECRET}\nexport URL=https://x/$HF_TOKEN\nhf login --token {SECRET}"
        )
        launch = f"srun torchrun --nnodes {nodes} --nproc_per_node 8 pretrain_gpt.py"
        flags = f"--micro-batch-size 2 --global-batch-size {batch} --hub-token {SECRET} --lr 1e-4"
        write(f"n{nodes}.sbatch", sbatch(f"{lines}\n{launch} {flags}", f"-N{nodes} --gres=gpu:8"))
    output = all_output(jobmatrix)
    assert SECRET[:6] not in output
    assert "--hub-token ****" in output
    assert '"URL": "https://x/$HF_TOKEN"' in output


def test_a_pipeline_keeps_them_out_of_a_diff_that_still_applies(jobmatrix, write, require):
    wrong = {"bert--DGX1": {"LR": "6e-4", "HF_TOKEN": SECRET}}
    variables = (
        f"variables:\n  HF_TOKEN: {SECRET}-old\n  HF_TOKEN: {SECRET}\n  DB_PASSWORD: 0777123\n"
    )
    path = write(".gitlab-ci.yml", variables + bert(changes=wrong))
    output = all_output(jobmatrix)
    assert not any(value in output for value in (SECRET[:6], "777123", str(0o777123)))

    text = bert(changes={"bert--DGX1": {"LR": "6e-4"}})
    text = text.replace("    PHASE", f"    API_KEY: {SECRET}\n    PHASE")
    path.write_text(text)
    diff = jobmatrix("validate", ".", "--diff", "--unsafe-fixes").out
    assert SECRET[:6] not in diff
    apply = [require("git"), "apply", "-p0", "--unidiff-zero"]
    subprocess.run(apply, input=diff, text=True, check=True)
    assert path.read_text() == text.replace("6e-4", "6e-3")


def test_a_file_that_cannot_be_parsed(jobmatrix, write):
    write(".gitlab-ci.yml", f"variables:\n  HF_TOKEN: {SECRET}: x\n")
    output = all_output(jobmatrix)
    assert "HF_TOKEN: ****" in output
    assert SECRET[:6] not in output
