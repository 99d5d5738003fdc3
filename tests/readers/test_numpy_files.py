import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from batchwell_service.readers import read_parts
from tests.readers.samples import (
    encode_npy,
    encode_npz,
    get_read_error,
    make_noise,
    read_files,
    write_file,
    write_files,
)
from tests.support import require_module

IMAGES, LABELS = make_noise(4, 6, 5), np.array([1, 0, 2, 1])
TABLE = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (TABLE, TABLE),
        (np.asfortranarray(TABLE), TABLE),
        (TABLE.astype(">f8"), TABLE),
        (TABLE > 4, (TABLE > 4).astype(np.uint8)),
        (TABLE[:, 0], TABLE[:, :1]),
        (IMAGES, IMAGES[..., None]),
        (IMAGES[:, None], IMAGES[..., None]),
        (IMAGES / 2, IMAGES / 2),
    ],
)
def test_features_get_a_storable_dtype_and_channels_last(tmp_path, saved, expected):
    [part] = read_files(write_file(tmp_path, "X_train.npy", encode_npy(saved)))
    assert_array_equal(part.x, expected, strict=True)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (LABELS, LABELS),
        (LABELS[:, None], LABELS),
        (np.eye(3)[LABELS], LABELS),
        (np.eye(4)[[3, 1]][:, :3], [np.nan, 1]),
        (np.array(["é", " cat", ""], ">U4"), np.array(["é", "cat", None])),
    ],
)
def test_labels_become_one_value_per_row(tmp_path, saved, expected):
    [part] = read_files(write_file(tmp_path, "y_train.npy", encode_npy(saved)))
    assert part.x is None
    assert_array_equal(part.columns[part.label], expected)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_large_file_is_not_loaded_into_memory(tmp_path, dtype):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", dtype, (10_000, 1000))
    tracemalloc.start()
    with read_parts([tmp_path / "x.npy"]) as [part]:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < part.x.nbytes / 4


@pytest.mark.parametrize(
    ("keys", "splits"),
    [
        ("x_test y_test x_train y_train", ["test", "train"]),
        ("train_images train_labels val_images val_labels", ["train", "val"]),
        ("data target", [None]),
        ("arr_0 arr_1", [None]),
    ],
)
def test_npz_keys_are_paired(tmp_path, keys, splits):
    arrays = dict(zip(keys.split(), [IMAGES, LABELS[:, None]] * 2, strict=False))
    parts = read_files(write_file(tmp_path, "a.npz", encode_npz(**arrays)))
    assert [part.split for part in parts] == splits
    for part in parts:
        assert_array_equal(part.x[..., 0], IMAGES)
        assert_array_equal(part.columns[part.label], LABELS)


def test_npz_gives_class_names_and_further_columns(tmp_path):
    content = encode_npz(x=TABLE, y=LABELS, classes=["a", "b", "c"], id=[5, 6, 7, 8], mean=TABLE[0])
    [part] = read_files(write_file(tmp_path, "a.npz", content))
    assert list(part.class_names["label"]) == ["a", "b", "c"]
    assert part.columns["id"].tolist() == [5, 6, 7, 8]
    assert [(note.code, note.column) for note in part.notes] == [("skipped_array", "mean")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.npy", encode_npy(np.array([{}, []], object)), "Python objects"),
        ("x.npz", encode_npz(x=TABLE, y=np.array([None] * 4)), "Python objects"),
        ("x.npy", encode_npy(TABLE)[:-1], "truncated"),
        ("x.npz", encode_npz(x=TABLE)[:-30], "truncated"),
        (
            "x.npy",
            encode_npy(TABLE).replace(b"(4, 3), }          ", b"(4, 30000000000), }"),
            "needs",
        ),
        ("x.npy", encode_npy(TABLE * 1j), "complex128"),
        ("x.npy", encode_npy(np.zeros(2, "i4,f4")), "named fields"),
        ("x.npz", encode_npz(x=TABLE, y=LABELS[:3]), "3 rows in the array 'y' and 4 in 'x'"),
        ("x.npz", encode_npz(left=TABLE, right=TABLE[:3]), "'right' and 4 in 'left', so row 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_the_file_and_cause(tmp_path, name, content, cause):
    message = get_read_error(write_file(tmp_path, name, content))
    assert name in message
    assert cause in message


def test_sparse_matrix_is_refused(tmp_path):
    file = encode_npz(
        indices=[0, 1], indptr=[0, 1, 2], format=b"csr", shape=[2, 2], data=[1.0, 2.0]
    )
    assert "sparse matrix" in get_read_error(write_file(tmp_path, "a.npz", file))


def test_dates_beside_the_rows_are_left_out(tmp_path):
    [part] = read_files(
        write_file(tmp_path, "a.npz", encode_npz(x=TABLE, y=LABELS, day=LABELS.astype("M8[D]")))
    )
    assert [(note.code, note.column) for note in part.notes] == [("skipped_array", "day")]


def test_small_shards_keep_no_files_open(tmp_path):
    process = require_module("psutil").Process()
    write_files(
        tmp_path, {f"{n}.npz": encode_npz(x=np.greater(TABLE, n), y=LABELS) for n in range(20)}
    )
    before = len(process.open_files())
    with read_parts([tmp_path]) as parts:
        assert len(parts) == 20
        assert len(process.open_files()) <= before


def test_array_with_nine_axes_gets_an_error_that_states_the_limit(tmp_path):
    path = write_file(tmp_path, "x.npy", encode_npy(np.ones([2] * 9)))
    assert "has 9 axes, and the limit is 8" in get_read_error(path, code="too_large")


def test_labels_with_several_values_per_row_stay_an_array(tmp_path):
    [part] = read_files(write_file(tmp_path, "labels.npy", encode_npy(TABLE)))
    assert_array_equal(part.arrays[part.label], TABLE)


@pytest.mark.parametrize("pattern", ["{name}_{split}", "{split}_{name}", "{split}/{name}"])
def test_arrays_have_the_same_names_in_every_split(tmp_path, pattern):
    arrays = {"input_ids": IMAGES[:, 0], "intervals": TABLE, "labels": LABELS}
    keyed = {
        pattern.format(name=name, split=split): array
        for name, array in arrays.items()
        for split in ("train", "val")
    }
    parts = read_files(write_file(tmp_path, "a.npz", encode_npz(**keyed)))
    assert [(part.split, *part.arrays, part.label) for part in parts] == [
        (split, *arrays) for split in ("train", "val")
    ]


@pytest.mark.parametrize("masks", [IMAGES % 3, IMAGES[:, None] > 99, (IMAGES % 2)[..., None] / 1])
@pytest.mark.parametrize("name", ["masks", "segmentation"])
def test_mask_array_is_the_label_of_its_images(tmp_path, name, masks):
    [part] = read_files(write_file(tmp_path, "a.npz", encode_npz(images=IMAGES, **{name: masks})))
    assert (part.kinds, part.label) == ({"images": "image", name: "mask"}, name)
    assert part.arrays[name].dtype.kind in "iu"
    assert_array_equal(part.arrays[name], masks.reshape(IMAGES.shape))


def test_mask_array_of_another_size_is_refused(tmp_path):
    path = write_file(tmp_path, "a.npz", encode_npz(images=IMAGES, masks=IMAGES[:, :3]))
    assert "field 'masks': the mask is 3 x 5 and its image is 6 x 5" in get_read_error(path)
    [part] = read_files(path, dropped_names=["masks"])
    assert (part.arrays, part.dropped) == ({}, ["masks"])
