"""`to_torch()`, cached, epoch starts included, against a `DataLoader` over tensors in memory."""

import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from benchmarks.data import MAIN_DATASETS, get_batch_sizes, load_train_rows, open_cached
from benchmarks.processes import run_server
from benchmarks.results import ROW_RATE, Result
from benchmarks.timing import compare_row_rates

PEER = "DataLoader, indexed by batch"
WORKER_BATCH_SIZE = 128


def run_suite(quick: bool) -> list[Result]:
    results = []
    with run_server() as (_, client):
        for title, name in MAIN_DATASETS.items():
            x, y, mean, std = load_train_rows(name)
            tensors = TensorDataset(torch.from_numpy((x - mean) / std), torch.from_numpy(y).long())
            for batch_size in get_batch_sizes(quick):
                train = open_cached(client, name, batch_size=batch_size, normalize="global")
                sampler = BatchSampler(RandomSampler(tensors), batch_size, drop_last=False)
                peer = DataLoader(tensors, None, sampler=sampler)
                results.append(_compare_loaders(f"{title} {batch_size}", train.to_torch(), peer, 2))
                if batch_size == WORKER_BATCH_SIZE:
                    workers = {"batch_size": None, "num_workers": 2, "persistent_workers": True}
                    loader = DataLoader(train.to_torch(), **workers)
                    peer = DataLoader(tensors, sampler=sampler, **workers)
                    case = f"{title} {batch_size}, both with 2 workers"
                    results.append(_compare_loaders(case, loader, peer, None))
    return results


def _compare_loaders(case: str, loader, peer: DataLoader, target: float | None) -> Result:
    rates = compare_row_rates({"batchwell": loader.__iter__, "peer": peer.__iter__})
    return Result(case, PEER, *rates.values(), ROW_RATE, target)
