#!/bin/bash
#SBATCH --nodes=6 --gres=gpu:8
TP=4
ARGS="--tensor-model-parallel-size $TP --micro-batch-size 2 --global-batch-size 1024 --lr 3e-4"
srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 pretrain_gpt.py $ARGS
