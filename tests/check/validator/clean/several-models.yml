.t: {script: srun pretrain.py, variables: {NODE_TYPE: p5.48xlarge, MBS: 1, LR: 3e-4, GBS: 1024}}
llama-7b-8x8: {extends: .t, variables: {NUM_NODES: 8}}
llama-7b-16x8: {extends: .t, variables: {NUM_NODES: 16}}
llama-7b-32x8: {extends: .t, variables: {NUM_NODES: 32}}
llama-70b-32x8-tp8pp4: {extends: .t, variables: {NUM_NODES: 32, TP: 8, PP: 4, LR: 1.5e-4}}
vit-224x224: {extends: .t, variables: {NUM_NODES: 1, GBS: 4096, MBS: 64, LR: 1e-3}}
