"""One of three processes on gloo. The first two train under DDP, and all three evaluate."""

import json
import os
import socket
import sys

import torch
from torch import distributed
from torch.utils.data import DataLoader

import batchwell

rank, (url, large, init_method) = int(sys.argv[1]), sys.argv[2:]
os.environ["GLOO_SOCKET_IFNAME"] = next(n for _, n in socket.if_nameindex() if n.startswith("lo"))
distributed.init_process_group("gloo", init_method, rank=rank, world_size=3)
client, trainers = batchwell.Client(url), distributed.new_group([0, 1])
model = torch.nn.Linear(4, 3, bias=False)
torch.nn.init.zeros_(model.weight)

if rank < 2:
    parallel = torch.nn.parallel.DistributedDataParallel(model, process_group=trainers)
    train = client.batches("iris", batch_size=8, seed=0, shard=(rank, 2))
    loader = DataLoader(train.to_torch(), batch_size=None, num_workers=2 * rank)
    for _ in range(2):
        for x, y in loader:
            model.zero_grad()
            torch.nn.functional.cross_entropy(parallel(x), y, reduction="sum").backward()
            model.weight.data -= 0.04 * model.weight.grad  # DDP averages over the two.
distributed.broadcast(model.weight.data, 0)

confusion = torch.zeros(9, dtype=torch.int64)
for x, y in client.batches(large, batch_size=101, shuffle=False, shard=(rank, 3)).to_torch():
    counts = torch.bincount(3 * y + model(x).argmax(1), minlength=9)
    distributed.all_reduce(counts)  # At every step, so a shard with a missing step would hang.
    confusion += counts
distributed.destroy_process_group()
print(json.dumps({"weights": model.weight.T.tolist(), "confusion": confusion.tolist()}))
