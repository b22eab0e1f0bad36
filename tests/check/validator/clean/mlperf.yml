# Each size has its own tuned batch and rate.
.t: {script: sbatch run.sub, variables: {DGXNGPU: 8, GRADIENT_STEPS: 1, PHASE: 1}}
DGXA100_01x08x56x1: {extends: .t, variables: {DGXNNODES: 1, BATCHSIZE: 56, LR: 0.000425}}
DGXH100_01x08x56: {extends: .t, variables: {DGXNNODES: 1, BATCHSIZE: 56, LR: 0.000425}}
DGXA100_02x08x28x2: {extends: .t, variables: {DGXNNODES: 2, BATCHSIZE: 28, GRADIENT_STEPS: 2, LR: 0.000425}}
DGXA100_08x08x48x1: {extends: .t, variables: {DGXNNODES: 8, BATCHSIZE: 48, LR: 0.0015}}
