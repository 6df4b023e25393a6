"""A training job on gloo that knows nothing of rankwatch. It goes wrong once the file `trouble` exists."""

import argparse
import ctypes
import itertools
import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--fault")
parser.add_argument("--rank", type=int)
parser.add_argument("--groups", action="store_true", help="2 x 2, tensor and data parallel")
parser.add_argument("--pipeline", action="store_true", help="each rank also passes a tensor on to the next")
parser.add_argument("--pauses", type=float, nargs="*", default=[], help="seconds for each checkpoint; then it ends")
parser.add_argument(
    "--locked", type=int, nargs="*", default=[], help="ranks that keep the interpreter lock as they wait"
)
arguments = parser.parse_args()
STEP_S, CHECKPOINT_EVERY = 0.1, 40


def keep_the_lock(seconds):
    ctypes.PyDLL(None).sleep(seconds)


def wait_with_the_lock(work):
    """As a kernel launch does that blocks behind a stuck collective."""
    deadline = time.monotonic() + 2
    while not work.is_completed():
        if time.monotonic() > deadline and Path("trouble").exists():
            ctypes.PyDLL(None).sleep(3600)
        time.sleep(0.005)


def next_batch(fault):
    if fault == "sleep":
        while Path("trouble").exists():
            time.sleep(0.1)
    elif fault == "lock":
        keep_the_lock(3600)
    elif fault in ("stop", "kill"):
        os.kill(os.getpid(), signal.SIGSTOP if fault == "stop" else signal.SIGKILL)
    elif fault == "raise":
        raise ValueError("shard 17 is corrupt")


def save_checkpoint(seconds):
    time.sleep(seconds)
    print("Saved checkpoint", flush=True)


def write_state(seconds):
    """Under a name that gives nothing away."""
    time.sleep(seconds)


dist.init_process_group("gloo", timeout=timedelta(minutes=10))
rank = dist.get_rank()
groups = [dist.group.WORLD]
if arguments.groups:
    layouts = ([[0, 1], [2, 3]], [[0, 2], [1, 3]])
    groups = [dist.new_subgroups_by_enumeration(layout)[0] for layout in layouts]
gradients, losses = torch.ones(64), torch.ones(64)
has_skipped, pauses = False, list(arguments.pauses)

for step in itertools.count(1):
    began = time.monotonic()
    fault = arguments.fault if rank == arguments.rank and Path("trouble").exists() else None
    if arguments.pipeline and rank > 0:
        dist.recv(losses, rank - 1)
    next_batch(fault)
    if arguments.pipeline and rank < 3:
        dist.send(losses, rank + 1)
    time.sleep(STEP_S * (1.15 if fault == "slow" else 1))
    for group in groups:
        if fault == "skip" and not has_skipped:
            has_skipped = True
        elif rank in arguments.locked:
            wait_with_the_lock(dist.all_reduce(gradients.fill_(1), group=group, async_op=True))
        else:
            dist.all_reduce(gradients.fill_(1), group=group)
    if arguments.fault == "skip":
        dist.broadcast(losses, 0)
    if rank == 0:
        print(f"step {step} | loss 2.31 | {time.monotonic() - began:.3f} s/step", flush=True)
    if arguments.pauses and step % CHECKPOINT_EVERY == 0:
        if not pauses:
            break
        seconds = pauses.pop(0)
        if rank == 0:
            (save_checkpoint if step == CHECKPOINT_EVERY else write_state)(seconds)
        dist.barrier()

# A group that is still held keeps gloo's threads, and one that frees a tensor while Python exits aborts the process.
del group, groups
dist.destroy_process_group()
