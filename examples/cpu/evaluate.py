"""Print the loss of one of train.py's checkpoints, on every sequence that it is meant to learn."""

import argparse
from pathlib import Path

import torch
from torch import nn
from train import VOCAB, TinyGpt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--checkpoints", type=Path, required=True)
parser.add_argument("--step", type=int, required=True)
args = parser.parse_args()

model = TinyGpt()
model.load_state_dict(torch.load(args.checkpoints / f"{args.step}.pt")["model"])
starts, positions = torch.arange(VOCAB)[:, None], torch.arange(17)
samples = torch.cat([(starts + stride * positions) % VOCAB for stride in (1, 2)])
with torch.no_grad():
    logits = model(samples[:, :-1])
loss = nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())
print(f"checkpoint {args.step} scores {loss:.4f}")
