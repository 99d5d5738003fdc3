import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.readers.samples import get_read_error, make_noise, read_files
from tests.support import require_module

h5py, scipy_io = require_module("h5py"), require_module("scipy.io")
IMAGES, LABELS = make_noise(5, 8, 6, 3), np.array([1, 0, 2, 1, 0])


def write_hdf5(path, datasets, **options):
    with h5py.File(path, "w", **options) as file:
        file.update(datasets)
    return path


def write_matlab(path, variables, version):
    if version == 5:
        scipy_io.savemat(path, variables)
        return path
    write_hdf5(path, {key: array.T for key, array in variables.items()}, userblock_size=512)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def test_hdf5_groups_are_splits_and_strings_name_the_classes(tmp_path):
    datasets = {"classes": ["oak", "élm", "fir"]}
    for split, rows in (("train", slice(3)), ("test", slice(3, 5))):
        datasets |= {f"{split}/images": IMAGES[rows], f"{split}/labels": LABELS[rows].astype(">i4")}
    test, train = read_files(write_hdf5(tmp_path / "a.h5", datasets))
    assert (train.split, test.split) == ("train", "test")
    assert_array_equal([*train.x, *test.x], IMAGES)
    assert test.columns[test.label].tolist() == [1, 0]
    assert list(train.class_names["label"]) == ["oak", "élm", "fir"]


def test_hdf5_rows_of_varying_length_are_refused(tmp_path):
    rows = np.array([np.arange(2), np.arange(3)], h5py.vlen_dtype("int64"))
    message = get_read_error(write_hdf5(tmp_path / "a.h5", {"tokens": rows}))
    assert "'tokens'" in message and "row 2" in message


def test_hdf5_dataset_stored_in_another_file_is_refused(tmp_path):
    (tmp_path / "other").write_bytes(bytes(8))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2, 4), "u1", external=[(tmp_path / "other", 0, 8)])
    assert "stored in other files" in get_read_error(tmp_path / "a.h5")


def test_hdf5_expansion_is_limited(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (1 << 20, 1 << 20), "u1", chunks=True)
    assert "limit" in get_read_error(tmp_path / "a.h5", code="too_large")


@pytest.mark.parametrize("version", [5, 7.3])
@pytest.mark.parametrize("labels", [LABELS[:, None], LABELS[None], np.eye(3)[LABELS].T, None])
@pytest.mark.parametrize("row_axis", [0, 3])
def test_matlab_rows_may_be_the_first_or_last_axis(tmp_path, version, labels, row_axis):
    variables = {"X": np.moveaxis(IMAGES, 0, row_axis)} | ({} if labels is None else {"y": labels})
    [part] = read_files(write_matlab(tmp_path / "train_32x32.mat", variables, version))
    assert_array_equal(part.x, IMAGES, strict=True)
    assert labels is None or part.columns[part.label].tolist() == LABELS.tolist()


def test_matlab_array_with_an_ambiguous_row_axis_is_refused(tmp_path):
    path = write_matlab(tmp_path / "a.mat", {"X": IMAGES[..., 0]}, 5)
    assert "the first or the last axis" in get_read_error(path)


def test_truncated_files_are_refused(tmp_path):
    arrays = {"x": IMAGES}
    for path in (
        write_hdf5(tmp_path / "a.h5", arrays),
        write_matlab(tmp_path / "a.mat", arrays, 5),
    ):
        path.write_bytes(path.read_bytes()[:-50])
        assert f"{path.name} is truncated or damaged" in get_read_error(path)
