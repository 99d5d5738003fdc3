import copy
import os
import pickle
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pytest

from batchwell import BatchwellError, Client
from tests.adapters.support import (
    ROW_COUNT,
    fit_softmax_regression,
    flatten,
    get_row_numbers,
    read_passes,
    run_ranks,
)
from tests.support import require_module

torch = require_module("torch")
StatefulDataLoader = require_module("torchdata.stateful_dataloader").StatefulDataLoader
DataLoader = torch.utils.data.DataLoader
# JAX warns of any fork once another test has used it, but the workers never call it.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:os.fork")]


def create_loader(dataset, **options):
    defaults = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork"}
    return DataLoader(dataset, **defaults | options)


def test_tensors_equal_the_numpy_batches_with_long_labels(client):
    def open_mnist(**options):
        return client.batches("mnist_sample", "val", batch_size=64, augment="flip", **options)

    dataset = open_mnist(seed=0).to_torch()
    assert isinstance(dataset, torch.utils.data.IterableDataset)
    assert len(dataset) == len(DataLoader(dataset, batch_size=None)) == 8
    for (x, y), (numpy_x, numpy_y) in zip(dataset, open_mnist(seed=0), strict=True):
        np.testing.assert_array_equal(x.numpy(), numpy_x, strict=True)
        np.testing.assert_array_equal(y.numpy(), numpy_y.astype("int64"), strict=True)
    assert next(iter(open_mnist(one_hot=True).to_torch()))[1].dtype == torch.float32
    with pytest.raises(TypeError, match="no length"):
        len(open_mnist(repeat=True).to_torch())


def test_a_batch_may_be_changed_in_place_under_autograd(open_stream):
    (x, _), (later, _) = islice(open_stream().to_torch(), 2)
    shift = torch.zeros(1, requires_grad=True)
    x += shift
    loss = (x * x).sum()
    later *= 2
    loss.backward()
    assert shift.grad == 2 * x.sum()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True},
        {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
    ids=str,
)
def test_loader_matches_numpy_after_break_and_loaded_state(open_stream, options):
    train = open_stream(seed=None)
    loader, epochs = (
        DataLoader(train.to_torch(), batch_size=None, **options),
        read_passes(open_stream(seed=train.seed), 5),
    )
    assert read_passes(loader, 2) == epochs[:2]
    assert get_row_numbers(islice(loader, 1)) == epochs[2][:1]
    assert [get_row_numbers(loader), get_row_numbers(train)] == epochs[3:]

    train.load_state_dict(open_stream(epoch=4, start=25).state_dict())
    assert read_passes(loader, 2) == read_passes(open_stream(epoch=4, start=25), 2)


def test_spawned_workers_advance_the_stream(open_stream):
    train, (first, second) = open_stream(), read_passes(open_stream(), 2)
    assert (
        get_row_numbers(create_loader(train.to_torch(), multiprocessing_context="spawn")) == first
    )
    assert get_row_numbers(create_loader(train.to_torch())) == second


def test_epochs_advance_when_torch_is_reseeded_or_workers_change(open_stream):
    dataset, epochs = open_stream(shard=(1, 2)).to_torch(), []
    for workers in (2, 2, 1, 2):
        torch.manual_seed(0)
        epochs.append(get_row_numbers(create_loader(dataset, num_workers=workers)))
    assert epochs == read_passes(open_stream(shard=(1, 2)), 4)


def test_state_excludes_batches_prefetched_by_workers(open_stream):
    train, order = open_stream(repeat=True), flatten(flatten(read_passes(open_stream(), 3)))
    position, (x, _) = list(islice(create_loader(train.to_torch(positions=True)), 7))[-1]
    assert x.ravel().tolist() == order[60:70]
    with pytest.raises(BatchwellError, match="positions=True"):
        train.state_dict()

    resumed = open_stream(repeat=True, batch_size=4)
    resumed.load_state_dict(train.state_dict(position))
    assert flatten(get_row_numbers(islice(resumed.to_torch(), 5))) == order[70:90]
    assert (resumed.state_dict()["epoch"], resumed.state_dict()["start"]) == (1, 37)


def test_a_loader_adds_no_batch_axis_of_its_own(open_stream):
    loader = create_loader(open_stream(fields={"rows": "index"}).to_torch(), batch_size=1)
    assert [batch["rows"].tolist() for batch in loader] == get_row_numbers(open_stream())
    assert [y.shape for _, y in DataLoader(open_stream().to_torch())] == [(10,)] * 5 + [(3,)]
    with pytest.raises(BatchwellError, match="batch_size=None"):
        list(DataLoader(open_stream().to_torch(), batch_size=4))


def test_workers_fill_disk_cache(server):
    train = Client(server.url).batches("mnist_sample", "val", batch_size=64)
    assert sum(len(y) for _, y in create_loader(train.to_torch())) == 500
    files = [path for path in Path(os.environ["BATCHWELL_CACHE_DIR"]).rglob("*") if path.is_file()]
    assert sum(path.stat().st_blocks * 512 for path in files) >= 500 * 28 * 28


def test_second_worker_pass_over_repeating_stream_repeats_no_batch(open_stream):
    loader = create_loader(open_stream(repeat=True).to_torch())
    first, second = (get_row_numbers(islice(loader, 30)) for _ in range(2))
    assert not any(batch in first for batch in second)
    assert sorted(flatten(second)[:ROW_COUNT]) == list(range(ROW_COUNT))


def test_set_epoch_selects_epoch_and_keeps_loaded_position(open_stream):
    epochs, dataset = read_passes(open_stream(), 4), open_stream().to_torch()
    for epoch in (2, 2, 0):
        dataset.set_epoch(epoch)
        assert get_row_numbers(dataset) == epochs[epoch]
    dataset.load_state_dict(open_stream(epoch=3, start=20).to_torch().state_dict())
    with pytest.raises(BatchwellError, match="would repeat rows"):
        dataset.set_epoch(2)
    dataset.set_epoch(3)
    assert get_row_numbers(dataset) == epochs[3][2:]


@pytest.mark.filterwarnings("ignore:'set_vital'")
@pytest.mark.parametrize("step_count", [0, 3, 6, 7])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}],
    ids=str,
)
def test_stateful_loader_resumes_exactly(open_stream, options, step_count):
    if options:
        options = options | {"multiprocessing_context": "fork"}
    _, second, third, fourth = read_passes(open_stream(), 4)
    loader = StatefulDataLoader(open_stream(epoch=1).to_torch(), batch_size=None, **options)
    assert get_row_numbers(islice(loader, step_count)) == second[:step_count]

    resumed = StatefulDataLoader(open_stream(seed=None).to_torch(), batch_size=None, **options)
    resumed.load_state_dict(loader.state_dict())
    has_loop_ended = step_count > len(second)
    expected = [third, fourth] if has_loop_ended else [second[step_count:], third]
    assert read_passes(resumed, 2) == expected


@pytest.mark.filterwarnings("ignore:'set_vital'")
def test_worker_state_is_rejected_under_another_batch_size(open_stream):
    options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": "fork"}
    loader = StatefulDataLoader(open_stream().to_torch(), **options)
    next(iter(loader))
    resumed = StatefulDataLoader(open_stream(batch_size=4).to_torch(), **options)
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(BatchwellError, match="Resume with the saved values"):
        list(resumed)


def test_integer_fields_become_int64_and_pixels_keep_their_dtype(client, serve):
    pixels = np.arange(6 * 16, dtype="uint8").reshape(6, 4, 4, 1)
    fields = {
        "mask": pixels[..., 0] % 3,
        "ids": np.ones((6, 2), "uint16"),
        "score": np.ones(6, "float16"),
    }
    name = serve(pixels, fields=fields, kinds={"mask": "mask"})
    for transform in (None, lambda batch, rng: tuple(array[::-1] for array in batch)):
        train = client.batches(name, normalize="none", fields=("x", *fields), transform=transform)
        [batch] = train.to_torch()
        assert [t.dtype for t in batch] == [torch.uint8, torch.int64, torch.int64, torch.float16]


def test_transform_gives_numpy_values_with_and_without_workers(open_stream):
    def add_noise(batch, rng):
        return {"x": batch[0] + rng.random(), "targets": [batch[1], batch[1][::-1]], "mix": 0.5}

    expected = list(open_stream(transform=add_noise))
    for wrap in (iter, create_loader):
        batches = wrap(open_stream(transform=add_noise).to_torch())
        for batch, expected_batch in zip(batches, expected, strict=True):
            np.testing.assert_array_equal(batch["x"], expected_batch["x"])
            np.testing.assert_array_equal(batch["targets"], expected_batch["targets"])
            assert (batch["targets"][0].dtype, batch["mix"]) == (torch.int64, 0.5)


def test_tensors_are_on_requested_device(open_stream):
    position, (x, y) = next(iter(open_stream().to_torch(device="meta", positions=True)))
    assert (position, x.device.type, y.device.type) == (10, "meta", "meta")
    with pytest.raises(BatchwellError, match="pin_memory=True"):
        list(create_loader(open_stream().to_torch(device="meta")))


def test_copy_has_independent_position(open_stream):
    dataset, first = open_stream().to_torch(), get_row_numbers(open_stream())
    for each in (copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset)), dataset):
        assert get_row_numbers(create_loader(each)) == first


def test_two_processes_train_under_ddp_and_three_evaluate(server, client, serve, tmp_path):
    random = np.random.default_rng(0)
    large = serve(random.normal(size=(10_000, 4)).astype("float32"), random.integers(0, 3, 10_000))
    ranks = run_ranks("torch_worker.py", 3, server.url, large, (tmp_path / "store").as_uri())

    expected = fit_softmax_regression(client.batches("iris", batch_size=16, seed=0), 2, rate=0.02)
    x, y = client.arrays(large)
    for rank in ranks:
        np.testing.assert_allclose(rank["weights"], expected, atol=1e-5)
        assert rank["confusion"] == np.bincount(3 * y + (x @ rank["weights"]).argmax(1)).tolist()


@pytest.mark.filterwarnings("ignore:'set_vital'")
@pytest.mark.parametrize("step_count", [8, 12])
def test_stateful_loader_prepared_by_accelerate_resumes_exactly(open_stream, step_count):
    accelerate = require_module("accelerate")

    def prepare_loader():
        configuration = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)
        accelerator = accelerate.Accelerator(dataloader_config=configuration)
        return accelerator.prepare(DataLoader(open_stream().to_torch(), batch_size=None))

    loader, resumed = prepare_loader(), prepare_loader()
    batches = get_row_numbers(islice(chain(loader, loader), step_count))
    resumed.load_state_dict(loader.state_dict())
    batches += get_row_numbers(islice(chain(resumed, resumed), 18 - step_count))
    assert batches == flatten(read_passes(open_stream(), 3))
