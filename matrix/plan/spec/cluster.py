"""Read how jobs reach the cluster: `launch`, each back end's section, and the pipelines'."""

import re

from matrix.catalog.trainers import Trainer
from matrix.plan.spec.command import check_visible, read_command
from matrix.plan.spec.fields import Field
from matrix.plan.spec.phases import has_length
from matrix.plan.spec.types import AUTO, GitHub, GitLab, Launch, Local, Policy, Slurm
from matrix.plan.spec.values import read_variables
from matrix.text.numbers import DAY, as_words
from matrix.trainers import behaviour_of

BACKENDS = ("slurm", "kubernetes", "local")
LONGEST_TIMEOUT_MIN = 29 * DAY  # GitLab takes only timeouts under one month
_MOST_RESTARTS = 10_000
_COMMAND_ONLY = ("flags", "setup", "container", "deepspeed_config")
_OPTION = re.compile(r"--[a-z][\w-]*(=.*)?|-[A-Za-z]\S*", re.ASCII)
_FULL_PATH = re.compile(r"/|~(/|$)|\$[A-Za-z_{]")
_SECRET_NAME = re.compile(r"(?!GITHUB_)[A-Z_]\w*", re.ASCII | re.IGNORECASE)
_SOLVED = "it is set for each job, so delete it"
_FOLLOWED = "jobs are chained and followed one by one, so delete it"
# What to do instead of each option that the generated scripts could not honour.
RESERVED_OPTIONS = {
    ("--nodes", "-N"): "list the counts under node_types",
    ("--partition", "-p"): "use slurm.partition",
    ("--account", "-A"): "use slurm.account",
    ("--time", "-t"): "use slurm.time_limit",
    ("--gpus", "-G", "--gpus-per-node"): "slurm.gpu_request says how GPUs are asked for",
    ("--export",): "a job receives the whole environment; add to it under variables",
    ("--clusters", "-M"): "set SLURM_CLUSTERS under variables",
    ("--job-name", "-J", "--output", "-o", "--error", "-e"): _SOLVED,
    ("--array", "-a", "--dependency", "-d", "--wait", "-W", "--wrap", "--test-only"): _FOLLOWED,
}
_RESTART_OPTIONS = {
    ("--no-requeue", "--open-mode"): "restarts sets this option, so delete it",
    ("--signal",): "restarts sets this option; slurm.save_time times the signal",
}


def read_launch(field: Field) -> Launch:
    command, script, container = field["command"], field["script"], field["container"]
    if command and script:
        command.error("command contradicts script", "keep one of them", on_key=True)
    for key in _COMMAND_ONLY:
        if field[key] and not command:
            hint = "with launch.script, your own script does this"
            field[key].error(f"{key} needs launch.command", hint, on_key=True)
    for line in (field["progress"], *field["setup"].each()):
        check_visible(line)
    return Launch(
        script=None if command else script.spelling or Launch().script,
        command=command.spelling or command.texts() or None,
        words=read_command(command) if command else (),
        place=(command or script).location if command or script else None,
        flags=field["flags"].data is not False,
        launcher=field["launcher"].spelling,
        setup=field["setup"].texts(),
        image=container.spelling or container["image"].spelling,
        mounts=container["mounts"].texts(),
        deepspeed_config=field["deepspeed_config"].data or {},
        progress=field["progress"].spelling,
        keep_checkpoints=field["keep_checkpoints"].count(),
        snapshot=field["snapshot"].data is True,
    )


def default_backend(root: Field) -> str:
    """The back end that a spec is solved for when none is named."""
    return "kubernetes" if root["kubernetes"] and not root["slurm"] else "slurm"


def read_policy(spec: Field, backend: str) -> Policy:
    """Read the keys that all back ends share from one back end's section."""
    section = spec[backend]
    save_time, root = section["save_time"], section["checkpoint_root"]
    if save_time and not section["restarts"]:
        save_time.error(f"save_time needs {section.key}.restarts", on_key=True)
    if root.spelling and not _FULL_PATH.match(root.spelling):
        hint = "runners clean the checkout; start with /, ~/ or a variable, as $SCRATCH/checkpoints"
        root.error("checkpoint_root must be a full path", hint)
    hang_timeout = section["hang_timeout"]
    restarting = (name for name in BACKENDS if _read_restarts(spec[name]["restarts"]))
    return Policy(
        checkpoint_root=root.spelling or Policy().checkpoint_root,
        restarts=_read_restarts(section["restarts"]),
        save_time_min=save_time.minutes(),
        hang_timeout_min=0 if hang_timeout.spelling == "off" else hang_timeout.minutes(),
        other_restarts="" if section["restarts"] else next(restarting, ""),
        needs_time_limit=section.key == "slurm",
    )


def read_local(field: Field) -> Local:
    return Local(counts_gpus=field["gpu_request"].spelling != "none")


def read_slurm(field: Field) -> Slurm:
    restarts = _read_restarts(field["restarts"])
    reserved = RESERVED_OPTIONS | (_RESTART_OPTIONS if restarts else {})
    for option in field["options"].each():
        text = option.spelling or ""
        name = re.split("[= ]", text)[0] if text.startswith("--") else text[:2]
        if hint := next((hint for names, hint in reserved.items() if name in names), None):
            option.error(f"{name} cannot be among the options", hint)
        elif not _OPTION.fullmatch(text):
            option.error("this is not one sbatch option", "write one an entry, as --qos=high")
    return Slurm(field["options"].texts(), field["gpu_request"].spelling or Slurm().gpu_request)


def _read_restarts(field: Field) -> int | str:
    if field.spelling == AUTO:
        return AUTO
    return 0 if field.spelling == "0" else field.count(_MOST_RESTARTS) or 0


def check_restarts(root: Field, section: Field, trainer: Trainer) -> None:
    """Check that a job that restarts can know its last step, and how far it has come."""
    restarts = section["restarts"]
    if not _read_restarts(restarts):
        return
    if not (root["launch"]["progress"] or behaviour_of(trainer).progress):
        message = f"restarts needs launch.progress, since {trainer.name}'s checkpoints are unknown"
        hint = 'give a command that prints the last saved step, as: cat "$CHECKPOINT_DIR/step"'
        restarts.error(message, hint)
    if restarts.spelling == AUTO and not root["model"]:
        restarts.error("restarts: auto needs a model", "it rests on estimates; or give a number")
    for phase in root["phases"].elements:
        if phase.members and not has_length(phase):
            phase.lacks(["steps or tokens"], "with restarts, they tell when it has finished")


def read_github(field: Field) -> GitHub:
    for secret in field["secrets"].each():
        if not _SECRET_NAME.fullmatch(secret.spelling or ""):
            hint = "name it, as HF_TOKEN, with letters, digits and _, and not with GITHUB_ first"
            secret.error("this is not the name of a secret", hint)
    return GitHub(
        runs_on=field["runs_on"].texts() or GitHub().runs_on,
        environment=field["environment"].spelling or "",
        secrets=tuple({name.upper(): name for name in field["secrets"].texts()}.values()),
    )


def read_gitlab(field: Field, trainer: Trainer) -> GitLab:
    timeout_min = field["timeout"].minutes()
    if timeout_min and timeout_min > LONGEST_TIMEOUT_MIN:
        hint = f"use at most {as_words(LONGEST_TIMEOUT_MIN)}"
        field["timeout"].error("GitLab takes only timeouts under one month", hint)
    return GitLab(
        stage=field["stage"].spelling,
        tags=field["tags"].texts(),
        rules=tuple(_read_rule(rule, trainer) for rule in field["rules"].elements),
        before_script=field["before_script"].texts(),
        after_script=field["after_script"].texts(),
        manual=field["manual"].data is not False,
        queue_time_min=field["queue_time"].minutes() or GitLab().queue_time_min,
        timeout_min=timeout_min,
        report=field["report"].data is True,
    )


def _read_rule(rule: Field, trainer: Trainer) -> dict[str, object]:
    if (rule["when"].spelling == "delayed") != bool(rule["start_in"]):
        culprit = rule["start_in"] or rule["when"]
        culprit.error("GitLab takes start_in and `when: delayed` only together", "give both")
    keywords = {key: member.data for key, member in rule.members.items()}
    if rule["variables"]:
        keywords["variables"] = read_variables(rule["variables"], trainer)
    return keywords
