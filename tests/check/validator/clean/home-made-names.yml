# nanoGPT's names, but the steps are those of one GPU.
.t: {script: srun train.py, tags: [dgx1], variables: {BATCH_SIZE: 8, LEARNING_RATE: 1e-4}}
t-n1: {extends: .t, variables: {NNODES: 1, GRADIENT_ACCUMULATION_STEPS: 16}}
t-n2: {extends: .t, variables: {NNODES: 2, GRADIENT_ACCUMULATION_STEPS: 8}}
t-n4: {extends: .t, variables: {NNODES: 4, GRADIENT_ACCUMULATION_STEPS: 4}}
