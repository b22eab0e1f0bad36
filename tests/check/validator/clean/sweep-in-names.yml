.t: {script: srun train.py, variables: {NODE_TYPE: DGXH100, MBS: 2, GBS: 256, LR: 3e-4, NUM_NODES: 1}}
gpt-n1: {extends: .t}
gpt-n2: {extends: .t, variables: {NUM_NODES: 2}}
gpt-n4: {extends: .t, variables: {NUM_NODES: 4}}
gpt-n8: {extends: .t, variables: {NUM_NODES: 8}}
gpt-n1-lr1e-3: {extends: .t, variables: {LR: 1e-3}}
gpt-n1-gbs2k: {extends: .t, variables: {GBS: 2048}}
gpt-n1-bs512: {extends: .t, variables: {GBS: 512}}
gpt-smoke: {extends: .t, variables: {GBS: 16, TRAIN_ITERS: 5}}
