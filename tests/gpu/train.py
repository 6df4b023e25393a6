"""A job on NCCL that knows nothing of rankwatch. One rank stops loading data once the file `trouble` exists."""

import ctypes
import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

style, stuck_rank = sys.argv[1], int(sys.argv[2])
device = torch.device("cuda", int(os.environ["RANK"]) % torch.cuda.device_count())
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
rank, world = dist.get_rank(), dist.get_world_size()
gradients, sent, received = (torch.zeros(64, device=device) for _ in range(3))
dist.all_reduce(gradients)


def next_batch():
    if rank == stuck_rank and Path("trouble").exists():
        time.sleep(3600)


def exchange(*transfers):
    for request in dist.batch_isend_irecv([dist.P2POp(*transfer) for transfer in transfers]):
        request.wait()
    torch.cuda.synchronize()


def data_parallel():
    next_batch()
    dist.all_reduce(gradients)


def pipeline():
    if rank > 0:
        exchange((dist.irecv, received, rank - 1))
    next_batch()
    if rank < world - 1:
        exchange((dist.isend, sent, rank + 1), (dist.irecv, received, rank + 1))
    if rank > 0:
        exchange((dist.isend, sent, rank - 1))


def barrier_after_transfers():
    for _ in range(3):
        exchange((dist.isend, sent, (rank + 1) % world), (dist.irecv, received, (rank - 1) % world))
    next_batch()
    dist.barrier()


def holding_the_lock():
    """It waits for its GPU without giving up the interpreter lock, as some kernel launchers do."""
    data_parallel()
    ctypes.PyDLL("libcuda.so.1").cuCtxSynchronize()


def graphed():
    next_batch()
    graph.replay()


if style == "pipeline":  # NCCL connects two ranks only when both ask for the same directions
    neighbours = [peer for peer in (rank - 1, rank + 1) if 0 <= peer < world]
    exchange(*((call, torch.zeros_like(sent), peer) for peer in neighbours for call in (dist.isend, dist.irecv)))
if style == "graphed":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(gradients)

for step in itertools.count(1):
    globals()[style]()
    torch.cuda.synchronize()
    time.sleep(0.1)
    if rank == 0:
        print(f"step {step} | loss 2.31", flush=True)
