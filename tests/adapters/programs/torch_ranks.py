"""One of two gloo ranks. It runs every scenario, and prints each result or error message."""

import json
import logging
import os
import socket
import sys
import warnings
from itertools import count, islice
from pathlib import Path

rank, (url, dataset_name, directory) = int(sys.argv[1]), sys.argv[2:]
loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
os.environ |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback}
os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2"}
os.environ |= {"LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}

import accelerate  # noqa: E402
import lightning  # noqa: E402
import torch  # noqa: E402
from torch import distributed  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402
from torchdata.stateful_dataloader import StatefulDataLoader  # noqa: E402

import batchwell  # noqa: E402

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
client, report, scenario_numbers = batchwell.Client(url), {}, count(1)
early_stream = client.batches(dataset_name, batch_size=4, seed=77, shard="auto")
# Rank 0 binds any free port, and passes its number through a file.
rendezvous = distributed.FileStore(f"{directory}/rendezvous")
if rank == 0:
    store = distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    rendezvous.set("port", str(store.port))
else:
    store = distributed.TCPStore("127.0.0.1", int(rendezvous.get("port")))
distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
fit_on = "train"


def run_scenario(name, function, *arguments, **options):
    global fit_on
    # The ranks number their passes per selection, so an unused `fit_on` isolates a scenario.
    fit_on = f"train[:{next(scenario_numbers)}]"
    try:
        report[name] = function(*arguments, **options)
    except batchwell.BatchwellError as error:
        report[name] = {"error": str(error)}
    distributed.barrier()


def open_stream(**options):
    defaults = {"batch_size": 4, "seed": 1, "normalize": "none", "fit_on": fit_on}
    return client.batches(dataset_name, **defaults | options)


def get_row_numbers(x):
    return torch.as_tensor(x).ravel().int().tolist()


def create_loader(stream, worker_count=0, loader_class=DataLoader):
    context = "fork" if worker_count else None
    options = {"num_workers": worker_count, "multiprocessing_context": context}
    return loader_class(stream.to_torch(), batch_size=None, **options)


def read_epochs(batches, epoch_count=2):
    return [[get_row_numbers(x) for x, _ in batches] for _ in range(epoch_count)]


def read_after_peek(step_count, *, calls_set_epoch=False):
    train = open_stream(shard="auto")
    if rank == 0:
        list(islice(train, step_count))
    dataset, batches = train.to_torch(), []
    if calls_set_epoch:
        dataset.set_epoch(0)
    for step, (x, _) in enumerate(dataset):
        batches.append(get_row_numbers(x))
        if step == 1 and step_count > 1:
            distributed.barrier()  # As a training step would.
    return batches


def read_other_version():
    fingerprint = client.list_versions(dataset_name)[rank]["fingerprint"]
    return read_epochs(open_stream(shard="auto", fingerprint=fingerprint))


def run_plain_scenarios():
    for name, create_batches in {
        "auto": lambda: open_stream(shard="auto").to_torch(),
        "auto with workers": lambda: create_loader(open_stream(shard="auto"), 2),
        "no shard": lambda: open_stream().to_torch(),
        "no shard in numpy": open_stream,
        "no shard with workers": lambda: create_loader(open_stream(), 2),
        "auto before init": lambda: early_stream,
        "same shard": lambda: open_stream(shard=(0, 2)),
        "other seed": lambda: open_stream(shard="auto", seed=rank),
        "other epoch": lambda: open_stream(shard="auto", epoch=rank),
        "unshuffled on each": lambda: open_stream(shuffle=False).to_torch(),
        "explicitly whole on each": lambda: open_stream(shard=(0, 1)).to_torch(),
        "shuffled on one": lambda: open_stream().to_torch() if rank == 0 else [],
    }.items():
        run_scenario(name, lambda create=create_batches: read_epochs(create()))
    run_scenario("no_grad on each", torch.no_grad()(lambda: read_epochs(open_stream().to_torch())))
    run_scenario("other fingerprint", read_other_version)
    run_scenario("peek", read_after_peek, 1)
    run_scenario("long peek", read_after_peek, 2)
    run_scenario("peek and set_epoch", read_after_peek, 2, calls_set_epoch=True)


def train_with_accelerate(
    save_step=None, *, resumes=False, worker_count=0, stream_options=None, **loader_options
):
    """Return the batches up to the end of the third epoch, and save after `save_step` steps."""
    configuration = accelerate.DataLoaderConfiguration(**loader_options)
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=configuration)
    train = open_stream(split="train[:52]", **stream_options or {})
    loader = accelerator.prepare(create_loader(train, worker_count))
    accelerator.register_for_checkpointing(train)
    path, batches = Path(directory, f"accelerate {fit_on}"), []
    if resumes:
        accelerator.load_state(path)
    for _ in range(2 if resumes else 3):
        for x, _ in loader:
            batches.append(get_row_numbers(x))
            if len(batches) == save_step:
                accelerator.save_state(path)
    accelerator.wait_for_everyone()
    return batches


def resume_accelerate(save_step, **options):
    return train_with_accelerate(save_step, **options), train_with_accelerate(
        resumes=True, **options
    )


def run_accelerate_scenarios():
    for step in (9, 13, 14):
        run_scenario(f"accelerate registered {step}", resume_accelerate, step)
    run_scenario("accelerate workers 14", resume_accelerate, 14, worker_count=1)
    for name, options in {
        "shard": {"stream_options": {"shard": "auto"}},
        "no dispatch": {"dispatch_batches": False},
        "workers inside epoch": {"save_step": 2, "worker_count": 1},
        "stateful": {"use_stateful_dataloader": True},
        "stateful workers": {"use_stateful_dataloader": True, "worker_count": 1},
    }.items():
        run_scenario(f"accelerate {name}", train_with_accelerate, **options)


class RecordingModule(lightning.LightningModule):
    def __init__(self, create_batches):
        super().__init__()
        self.layer, self.batches = torch.nn.Linear(1, 1), []
        self.create_batches = create_batches

    def train_dataloader(self):
        return self.create_batches()

    def val_dataloader(self):
        return open_stream(split="train[:4]", shuffle=False).to_torch()

    def training_step(self, batch):
        self.batches.append(get_row_numbers(batch[0]))
        return self.layer(batch[0]).mean()

    def validation_step(self, batch):
        return None

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


def fit_lightning(create_batches, callbacks=(), checkpoint_path=None, **options):
    module = RecordingModule(create_batches)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        enable_model_summary=False,
        enable_progress_bar=False,
        logger=False,
        **{"max_epochs": 3} | options,
    )
    trainer.fit(module, ckpt_path=checkpoint_path)
    return module.batches


def resume_lightning(create_batches, saves, **options):
    """Return the batches of a whole run, and of a run from each checkpoint, by saved step."""
    path = Path(directory, f"lightning {fit_on}")
    saver = lightning.pytorch.callbacks.ModelCheckpoint(path, "{step}", save_top_k=-1, **saves)
    runs = {0: fit_lightning(create_batches, [saver], **options)}
    distributed.barrier()
    for file in sorted(path.iterdir()):
        step = int(file.stem.removeprefix("step="))
        if step < len(runs[0]):
            runs[step] = fit_lightning(create_batches, checkpoint_path=file, **options)
    return runs


def run_lightning_scenarios():
    def open_shard(**options):
        return open_stream(shard="auto", batch_size=7, **options)

    for loader_name, create_batches in {
        "dataset": lambda: open_shard().to_torch(),
        "loader": lambda: create_loader(open_shard(), 1),
        "stateful": lambda: create_loader(open_shard(), 0, StatefulDataLoader),
    }.items():
        for save_name, saves in {
            "epoch": {},
            "step": {"every_n_train_steps": 2 if loader_name == "dataset" else 5},
            "validation": {"save_on_train_epoch_end": False},
        }.items():
            name = f"lightning {loader_name} {save_name}"
            run_scenario(name, resume_lightning, create_batches, saves)
    run_scenario(
        "lightning repeat",
        resume_lightning,
        lambda: open_shard(repeat=True).to_torch(),
        {"every_n_train_steps": 5},
        max_steps=12,
    )
    run_scenario(
        "lightning reload",
        fit_lightning,
        lambda: open_shard().to_torch(),
        reload_dataloaders_every_n_epochs=1,
    )
    run_scenario("lightning no shard", fit_lightning, lambda: open_stream().to_torch())


run_plain_scenarios()
run_accelerate_scenarios()
run_lightning_scenarios()
print(json.dumps(report))
