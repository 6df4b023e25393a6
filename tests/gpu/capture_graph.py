"""Has the probe take the recorder's entries, one of them open, while this thread captures a CUDA graph."""

import os
import threading

import torch
import torch.distributed as dist

device = torch.device("cuda", 0)
dist.init_process_group("nccl", device_id=device)
values, dumps = torch.ones(64, device=device), []
dist.all_reduce(values)
recorders = __import__("rankwatch_probe").Recorders()
recorders.counters()

graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
values.add_(1)  # loading a kernel waits for the GPU, so load each beforehand
torch.cuda._sleep(1)
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    values.add_(1)

torch.cuda._sleep(5 * 10**9)
dist.all_reduce(values, async_op=True)
with torch.cuda.stream(stream):
    graph.capture_begin()
    values.add_(1)
    dumper = threading.Thread(target=lambda: dumps.append(recorders.dump()))
    dumper.start()
    dumper.join()
    values.add_(1)
    graph.capture_end()
assert dumps[0]["entries"][-1]["state"] != "completed"
os._exit(0)
