train:
  script:
    - >
      torchrun --nnodes=$N --nproc_per_node=4 run_clm.py --model_name_or_path $MODEL
      --per_device_train_batch_size ${BS} --gradient_accumulation_steps "$ACC" --learning_rate $RATE
  variables: {RATE: 2e-5, MODEL: gpt2}
  parallel:
    matrix:
      - {N: 1, BS: 8, ACC: 8}
      - {N: 2, BS: 8, ACC: 4}
      - {N: 4, BS: 8, ACC: 2}
      - {N: 8, BS: 8, ACC: 1, RATE: [2e-5, 5e-5]}
      - {N: 8, BS: [8, 16], ACC: 1}
      - {N: 1, BS: 1, ACC: 4, MODEL: gpt2-xl, RATE: 1e-5}
