"""A spec to tune, and a stand-in trainer that disagrees with the estimates.

The estimate prefers micro batch 8. In truth that runs out of memory, 4 is slow, and 2 is fastest.
"""

import yaml

MODEL = {"family": "gpt2", "layers": 1, "hidden": 32, "heads": 2, "vocab": 64}
PHASE = {"name": "main", "seq_len": 16, "global_batch": 8, "lr": 0.1, "steps": 36000}

# A test's own lines go in place of FAULT. Each start of a trainer adds a line to `started`.
TRAINER = """\
[[ $RANK == 0 ]] || exit 0
echo "$MICRO_BATCH $((MICRO_BATCH * GRADIENT_STEPS * WORLD_SIZE)) $CHECKPOINT_DIR" >>started
touch "$CHECKPOINT_DIR/checkpoint"
step_s=(0 3 1 0 2) gib=$((2 + MICRO_BATCH))
FAULT
if ((MICRO_BATCH == 8)); then
  echo "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
  exit 1
fi
for ((step = 1; step <= STEPS; step++)); do
  echo "jobmatrix: step=$step step_s=${step_s[MICRO_BATCH]} loss=2 total_gib=$gib"
done
"""


def trainer(fault=""):
    return TRAINER.replace("FAULT", fault)


def pins(directory):
    return yaml.safe_load((directory / "spec.yaml").read_text()).get("pinned", [])


def started(directory):
    """The micro batch, global batch and checkpoint directory of each trial that has started."""
    path = directory / "started"
    lines = path.read_text().splitlines() if path.exists() else []
    return [(int(m), int(b), folder) for m, b, folder in (line.split(" ", 2) for line in lines)]
