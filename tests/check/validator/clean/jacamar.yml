variables:
  GPUS_PER_NODE: "4"
.t:
  script: srun python train.py --global-batch-size 512 --micro-batch-size $MBS --lr 1e-4
  variables: {MBS: "4"}
gpt-2nodes: {extends: .t, variables: {SCHEDULER_PARAMETERS: "-N2 -t 30"}}
gpt-4nodes: {extends: .t, variables: {SCHEDULER_PARAMETERS: "-A proj -N 4"}}
gpt-8nodes: {extends: .t, variables: {SITE_SCHEDULER_PARAMETERS: "--nodes=8 --time=1:00:00"}}
gpt-16nodes: {extends: .t, variables: {SCHEDULER_PARAMETERS: "-nnodes 16 -W 30"}}
gpt-32nodes: {extends: .t, variables: {SCHEDULER_PARAMETERS: "-l select=32:ncpus=64,walltime=1:00"}}
