# A jobmatrix spec. See its jobs with `jobmatrix plan FILE`, and write them with
# `jobmatrix render FILE -o training.gitlab-ci.yml` or `jobmatrix render FILE --format slurm -o jobs`.
version: 1
name: pretrain

# A catalog name, a Hugging Face config.json, or a shape. Without it there are no estimates.
model: qwen3-8b        # jobmatrix list models

# The program that trains, whose flags the jobs get: megatron, torchtitan-0.4, nemo, hf, deepspeed, generic, ...
trainer: megatron      # jobmatrix list trainers

training:
  precision: mixed-bf16  # or fp8
  sharding: zero1
  # Each of these is a number or a choice; with auto, the solver takes the fastest that fits.
  tp: auto
  pp: auto
  recompute: auto
  # cp: auto           # for long sequences
  # ep: auto           # for a mixture of experts

node_types:
  DGXH100:             # or DGXH200, DGXB200, GB200-NVL72, ...: jobmatrix list node-types
    nodes: [4, 8, 16]
    # partition: gpu
    # tags: [slurm]    # the GitLab runner that can submit to these nodes
    # price_per_gpu_hour: 2.50
  # Your own hardware:
  # lab: {gpu: h200, gpus: 8, nodes: [4, 8], intra_node_gbs: 450, inter_node_gbit: 1600}

# The learning rate rises to lr, and then falls over all the phases that continue one another.
schedule: {warmup_steps: 1000, decay: cosine, min_lr: 3e-5}

phases:
  - name: main
    seq_len: 4096
    global_batch: 1024  # exact on every node count
    lr: 3e-4            # a list sweeps, here and for most other keys
    tokens: 100B
    # The solver takes the fastest micro batch that fits. Your own figure beats its estimate:
    # max_micro_batch: 2
  # - {name: long, continues: true, seq_len: 32768, global_batch: 128, lr: 3e-4, tokens: 5B,
  #    args: --data-path /data/long_text_document}

slurm:
  max_time: 24h        # the partition's limit
  restarts: auto       # a job that outlasts it goes on from its checkpoint
  # checkpoint_root: /shared/runs  # every node must see it; the default is ~/jobmatrix
# Or on Kubernetes, where `training` is the name of a volume's claim:
# kubernetes: {image: IMAGE, volumes: {training: /shared}, checkpoint_root: /shared/runs, restarts: 20}

launch:
  keep_checkpoints: 5  # in each phase; without this, all are kept
  # The batch, the schedule, the layout, the model's shape and the checkpoint flags are added to it.
  command: >-
    pretrain_gpt.py --data-path /data/web_text_document
    --tokenizer-type HuggingFaceTokenizer --tokenizer-model Qwen/Qwen3-8B
  # Or your own sbatch script, which receives the job's variables:
  # script: run.sub
