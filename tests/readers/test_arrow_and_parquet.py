"""A table gives the same part as an Arrow file, as an Arrow stream and as Parquet."""

import datetime
import decimal
import json
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from batchwell_service.readers import ReadOptions
from batchwell_service.readers.arrow import convert_table
from tests.readers.samples import encode_image, get_read_error, make_noise, read_files, write_file
from tests.support import require_module

pyarrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
IMAGES = make_noise(3, 4, 5, 3)


@pytest.fixture(params=["parquet", "stream", "file"])
def write_table(request, tmp_path):
    def write_table(columns, **metadata):
        table = pyarrow.table(columns, metadata=metadata)
        if request.param == "parquet":
            parquet.write_table(table, tmp_path / "a.parquet", row_group_size=2)
            return tmp_path / "a.parquet"
        open_writer = getattr(pyarrow.ipc, f"new_{request.param}")
        with open_writer(tmp_path / "a.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
        return tmp_path / "a.arrow"

    return write_table


def embed_images(images):
    return [{"bytes": encode_image(image), "path": None} for image in images]


def test_scalars_become_numbers_or_text(write_table):
    columns = {
        "count": [1, None],
        "long": [2**62 + 1, None],
        "price": [decimal.Decimal("1.25"), None],
        "flag": [True, None],
        "day": [datetime.date(2020, 1, 2), None],
        "town": pyarrow.array(["Köln", None]).dictionary_encode(),
    }
    [part] = read_files(write_table(columns))
    first_row = [column[0] for column in part.columns.values()]
    assert first_row == [1, str(2**62 + 1), 1.25, "true", "2020-01-02", "Köln"]
    assert all(column[1] is None or np.isnan(column[1]) for column in part.columns.values())


@pytest.mark.parametrize("name", ["input_ids", "tokens"])
@pytest.mark.parametrize("others", [{}, {"attention_mask": [[True, False]] * 3}], ids=len)
def test_token_ids_are_never_x(write_table, name, others):
    ids = pyarrow.array([[1, 2], [3, 4], [5, 6]], pyarrow.list_(pyarrow.int32(), 2))
    [part] = read_files(write_table({name: ids, "text": list("abc"), "labels": [0, 1, 0]} | others))
    assert (part.x, part.kinds, list(part.arrays)) == (None, {}, [name, *others])
    assert_array_equal(part.arrays[name], np.int32([[1, 2], [3, 4], [5, 6]]), strict=True)


def test_nested_lists_keep_their_shape(write_table):
    [part] = read_files(
        write_table({"v": (IMAGES / 2).tolist(), "label": [[1, 1], [0, 1], [0, 0]]})
    )
    assert_array_equal(part.x, IMAGES / 2, strict=True)
    assert part.arrays[part.label].tolist() == [[1, 1], [0, 1], [0, 0]]


def test_single_list_beside_features_becomes_columns_unless_it_is_a_field(write_table):
    path = write_table({"v": [[1, 2], [3, 4]], "a": [0.5, 1.5], "label": [0, 1]})
    assert list(read_files(path)[0].columns) == ["a", "label", "v[0]", "v[1]"]
    assert list(read_files(path, field_names=["v"])[0].arrays) == ["v"]


@pytest.mark.parametrize(
    "last_row", [[[1, 2]], [[1], [2, 3, 4]], [], None], ids=["outer", "inner", "empty", "null"]
)
def test_lists_of_varying_length_are_reported_with_their_row(write_table, last_row):
    [part] = read_files(write_table({"v": [[[1, 2], [3, 4]]] * 2 + [last_row], "label": [0, 1, 0]}))
    assert (part.ragged, part.x, part.arrays) == ({"v": 2}, None, {})


def test_images_masks_and_class_names_of_hugging_face_are_read(write_table):
    masks = IMAGES[..., 0] % 3
    features = {"scene": {"names": ["oak", "elm"], "_type": "ClassLabel"}}
    columns = {"image": embed_images(IMAGES), "annotation": embed_images(masks), "scene": [1, 0, 1]}
    [part] = read_files(
        write_table(columns, huggingface=json.dumps({"info": {"features": features}}))
    )
    assert part.kinds == {"image": "image", "annotation": "mask"}
    assert part.class_names == {"scene": ["oak", "elm"]}
    assert_array_equal(part.x, IMAGES)
    assert_array_equal(part.arrays["annotation"], masks)


def test_embedded_photographs_stay_encoded_and_damaged_ones_can_be_skipped(write_table):
    files = [encode_image(IMAGES[0], "JPEG"), b"?", encode_image(IMAGES[1, :2], "JPEG")]
    path = write_table({"photo": files, "label": [5, 6, 7]})
    assert "row 2, field 'x'" in get_read_error(path)
    [part] = read_files(path, skip_unreadable=True)
    assert (list(part.x.sources), part.columns["label"].tolist()) == (files[::2], [5, 7])
    assert part.locate_row(1) == f"{path.name}, row 3"


def test_row_without_an_image_is_refused(write_table):
    images = [*embed_images(IMAGES[:2]), {"bytes": None, "path": "a.png"}]
    assert "row 3, field 'image'" in get_read_error(write_table({"image": images}))


def test_truncated_file_is_refused(write_table):
    path = write_table({"a": list(range(100))})
    path.write_bytes(path.read_bytes()[:-20])
    assert path.name in get_read_error(path)


def test_tensor_column_in_memory_keeps_its_shape():
    tensors = pyarrow.FixedShapeTensorArray.from_numpy_ndarray(IMAGES)
    part = convert_table(pyarrow.table({"image": tensors}).slice(1), "table", ReadOptions())
    assert_array_equal(part.x, IMAGES[1:], strict=True)


def test_missing_library_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "batchwell[formats]" in get_read_error(write_file(tmp_path, "a.arrow", b"ARROW1"))


@pytest.mark.slow
def test_save_to_disk_gives_splits_and_class_names(tmp_path):
    datasets = require_module("datasets")
    features = datasets.Features(
        grid=datasets.Array2D((4, 5), "uint8"), label=datasets.ClassLabel(names=["neg", "pos"])
    )
    rows = datasets.Dataset.from_dict({"grid": IMAGES[..., 0], "label": [1, 0, 1]}, features)
    datasets.DatasetDict(train=rows, validation=rows.select([2])).save_to_disk(tmp_path)
    datasets.load_from_disk(tmp_path).map(lambda row: row)  # It leaves cache files.
    train, val = read_files(tmp_path)
    assert (train.inferred_split, val.inferred_split, train.notes) == ("train", "val", [])
    assert train.class_names == {"label": ["neg", "pos"]}
    assert_array_equal(train.x, IMAGES[..., 0], strict=True)
    assert_array_equal(val.x, IMAGES[2:, ..., 0])
