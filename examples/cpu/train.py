"""Train a one-layer GPT to continue arithmetic sequences, on CPUs, under torchrun.

A step's samples depend only on the step. So any number of processes, with any micro batch, sees the
same global batch and reaches the same weights, to rounding, however often it is restarted.

It also runs with no cluster:

    torchrun --standalone --nproc_per_node 2 train.py --checkpoints . --global-batch 32 \\
      --micro-batch 4 --gradient-steps 4 --lr 0.2 --seq-len 16 --steps 10
"""

import argparse
import contextlib
import math
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

VOCAB, HIDDEN, HEADS, POSITIONS = 64, 32, 2, 64


class TinyGpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCAB, HIDDEN)
        self.positions = nn.Embedding(POSITIONS, HIDDEN)
        self.layer = nn.TransformerEncoderLayer(
            HIDDEN, HEADS, 4 * HIDDEN, dropout=0, activation="gelu", batch_first=True
        )
        self.head = nn.Linear(HIDDEN, VOCAB)

    def forward(self, tokens):
        length = tokens.shape[1]
        hidden = self.tokens(tokens) + self.positions(torch.arange(length))
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        return self.head(self.layer(hidden, mask, is_causal=True))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--global-batch", "--micro-batch", "--gradient-steps", "--seq-len", "--steps"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--warmup-steps", type=int, default=0)
    parser.add_argument("--lr-decay", choices=("constant", "linear", "cosine"), default="constant")
    parser.add_argument("--decay-steps", type=int, help="the step at which the decay ends")
    parser.add_argument("--min-lr", type=float, default=0)
    parser.add_argument("--data-seed", type=int, default=0, help="another seed is other data")
    parser.add_argument("--save-every", type=int, default=5)
    parser.add_argument("--pause", type=float, default=0, help="seconds a step, to try restarts")
    parser.add_argument("--checkpoints", type=Path, required=True)
    return parser.parse_args()


def say(line):
    if dist.get_rank() == 0:
        print(line, flush=True)


def micro_batches(args, step):
    """This process's share of the step's samples. Sample i is the same wherever it is made."""
    count = args.micro_batch * args.gradient_steps
    index = dist.get_rank() * count + torch.arange(count)
    start, stride = index * 7 + step * 13 + args.data_seed, 1 + index % 2
    samples = (start[:, None] + stride[:, None] * torch.arange(args.seq_len + 1)) % VOCAB
    return samples.split(args.micro_batch)


def learning_rate(args, steps_done):
    if steps_done < args.warmup_steps:
        return args.lr * steps_done / args.warmup_steps
    if args.lr_decay == "constant":
        return args.lr
    decay_steps = (args.decay_steps or args.steps) - args.warmup_steps
    progress = min(1, (steps_done - args.warmup_steps) / decay_steps)
    left = 1 - progress if args.lr_decay == "linear" else (1 + math.cos(math.pi * progress)) / 2
    return args.min_lr + (args.lr - args.min_lr) * left


def train_step(model, optimizer, batches):
    """Returns the mean loss and the number of samples, over all processes."""
    totals = torch.zeros(2)
    for number, samples in enumerate(batches, start=1):
        # Gradients cross the network once a step, with the last micro batch.
        with contextlib.nullcontext() if number == len(batches) else model.no_sync():
            logits = model(samples[:, :-1])
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())
            (loss / len(batches)).backward()
        totals += torch.tensor([loss.item() * len(samples), len(samples)])
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(totals)
    return float(totals[0] / totals[1]), int(totals[1])


def save(directory, step, model, optimizer):
    """A checkpoint gets its name only once it is whole, since its name is the job's progress."""
    if dist.get_rank() == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, directory / "partial")
        (directory / "partial").rename(directory / f"{step}.pt")
        say(f"saved step {step}")


def resume(directory, model, optimizer):
    """Returns the step of the last checkpoint, or 0."""
    step = max((int(path.stem) for path in directory.glob("*.pt")), default=0)
    if step:
        state = torch.load(directory / f"{step}.pt")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        say(f"resumed from {directory / f'{step}.pt'}")
    return step


def main():
    args = parse_arguments()
    # Shortly before a time limit, each rank gets this signal.
    out_of_time = torch.zeros(1)
    signal.signal(signal.SIGUSR1, lambda *_: out_of_time.fill_(1))
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = TinyGpt()
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9)
    saved_step = resume(args.checkpoints, model, optimizer)
    replica = nn.parallel.DistributedDataParallel(model)

    for step in range(saved_step + 1, args.steps + 1):
        started = time.perf_counter()
        lr = optimizer.param_groups[0]["lr"] = learning_rate(args, step - 1)
        loss, samples = train_step(replica, optimizer, micro_batches(args, step))
        if samples != args.global_batch:
            raise SystemExit(f"step {step} saw {samples} samples, not {args.global_batch}")
        time.sleep(args.pause)
        # `jobmatrix diagnose` and `report` read this line.
        step_s = time.perf_counter() - started
        say(
            f"jobmatrix: step={step} step_s={step_s:.6f} samples={samples} loss={loss:.6f} "
            f"global_batch={samples} world_size={dist.get_world_size()} lr={lr:.6g}"
        )
        # The signal reaches the ranks at different moments, so they agree on the step to stop at.
        stop = out_of_time.clone()
        dist.all_reduce(stop)
        if stop or step % args.save_every == 0 or step == args.steps:
            save(args.checkpoints, step, model, optimizer)
        if stop:
            break
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
