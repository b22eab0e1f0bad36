name: s
model: [gpt2, gpt2-medium]
trainer: hf
variables: {DECAY: [0, 0.1]}
node_types: {DGXH100: {nodes: [1]}}
phases:
  - {name: main, seq_len: 1024, global_batch: 512, lr: 3e-4, tokens_per_parameter: 20}
exclude: [{model: gpt2, DECAY: 0}]
launch: {command: train.py --config_name "$JOBMATRIX_MODEL" --weight_decay "$DECAY"}
