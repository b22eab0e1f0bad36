# The largest job doubles the batch, and the rate with it.
.t: {script: srun train.py, variables: {GPUS_PER_NODE: 8, MBS: 4, GBS: 512, LR: 3e-4}}
gpt-n1: {extends: .t, variables: {NUM_NODES: 1}}
gpt-n2: {extends: .t, variables: {NUM_NODES: 2}}
gpt-n4: {extends: .t, variables: {NUM_NODES: 4}}
gpt-n32: {extends: .t, variables: {NUM_NODES: 32, GBS: 1024, LR: 6e-4}}
