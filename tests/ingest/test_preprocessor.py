"""`Preprocessor` gives raw rows the values that the server gives stored ones."""

import csv
import subprocess
import sys
from io import BytesIO, StringIO

import numpy as np
import pytest
from PIL import Image

from batchwell import BatchwellError, Preprocessor
from batchwell._core.options import TransformOptions
from batchwell._transforms.fields import create_field_transform
from tests.ingest.tables import make_table, read_x
from tests.readers.samples import encode_image, encode_npz, make_noise
from tests.support import read_field, require_module

pytestmark = pytest.mark.slow

COLOURS = ["red", "blue", "NA"]
CLASSES = ["no", "yes"]
TEXT = make_table(
    "id,size,colour,count,label",
    lambda n: f"{n},{n / 3 if n % 7 else ''},{COLOURS[n % 3]},{n % 4},{CLASSES[n % 2]}",
)
DECIMAL_COMMAS = make_table("h;w;pay;label", lambda n: f"17{n},1;7{n},5;1.2{n}0;{'ab'[n % 2]}", 10)


@pytest.fixture
def load_preprocessor(tmp_path):
    """Return a dataset's preprocessor, after saving and loading it."""

    def load_preprocessor(dataset, **options):
        path = tmp_path / "new" / "saved.json"
        Preprocessor(dataset.info, TransformOptions(**options)).save(path)
        return Preprocessor.load(path)

    return load_preprocessor


def compute_served(dataset, name="x", **options):
    transform = create_field_transform(dataset.info, name, TransformOptions(**options))
    return transform.transform_rows(read_field(dataset, name))


@pytest.mark.parametrize("normalize", ["standard", "unit", "none"])
def test_raw_rows_in_any_form_give_served_values(add, load_preprocessor, normalize):
    dataset = add(TEXT)
    prepare = load_preprocessor(dataset, normalize=normalize)
    served = compute_served(dataset, normalize=normalize)
    rows = list(csv.DictReader(TEXT.splitlines()))
    columns = {name.upper(): [row[name] for row in rows] for name in reversed(rows[0])}
    lists = [[row["size"], row["colour"], row["count"]] for row in rows]
    for raw in (rows, csv.DictReader(TEXT.splitlines()), columns, lists, np.array(lists)):
        np.testing.assert_array_equal(prepare(raw), served, strict=True)
    assert np.array_equal(prepare(rows[4]), served[4:5])
    assert np.array_equal(prepare(lists[4]), served[4:5])
    assert prepare([]).shape == (0, 5)


def test_encoded_rows_are_not_taken_for_source_rows_of_same_width(add, load_preprocessor):
    dataset = add(TEXT)
    for rows in (read_x(dataset), read_x(dataset).tolist()):
        with pytest.raises(BatchwellError, match="one-hot encoded already"):
            load_preprocessor(dataset)(rows)


def test_categories_that_pandas_converts_are_matched(add, load_preprocessor):
    pandas = require_module("pandas")
    text = make_table(
        "zip,region,label",
        lambda n: f"{['02139', '94110'][n % 2]},{['EU', 'NA', 'SA'][n % 3]},{n % 5}",
    )
    dataset = add(text, categorical=["zip"], not_missing=["NA"])
    prepare = load_preprocessor(dataset)
    frame = pandas.read_csv(StringIO(text), keep_default_na=False)
    assert np.array_equal(prepare(frame), compute_served(dataset))
    with pytest.warns(UserWarning, match="never its category 'NA'"):
        prepare(pandas.read_csv(StringIO(text)))


def test_category_none_that_pandas_reads_as_nan_warns(add, load_preprocessor):
    pandas, text = require_module("pandas"), "veneer,label\nNone,a\nStone,b\nNone,b\n"
    prepare = load_preprocessor(add(text), normalize="none")
    with pytest.warns(UserWarning, match="keep_default_na"):
        prepare(pandas.read_csv(StringIO(text)))
    frame = pandas.read_csv(StringIO(text), keep_default_na=False)
    assert prepare(frame).tolist() == [[1, 0], [0, 1], [1, 0]]


def test_data_frames_arrow_tables_and_records_give_served_values(add, load_preprocessor):
    dataset = add(TEXT)
    prepare, served = load_preprocessor(dataset), compute_served(dataset)
    frame = require_module("pandas").read_csv(StringIO(TEXT))
    categorical = frame.astype({"colour": "category"})[["count", "colour", "size"]]
    tables = [frame, frame.convert_dtypes(), categorical, frame.to_dict()]
    tables += [require_module("pyarrow").table(categorical), frame.to_records(index=False)]
    for table in tables:
        assert np.array_equal(prepare(table), served)
    assert np.array_equal(prepare(frame.iloc[4]), served[4:5])


def test_list_column_is_expanded(add, load_preprocessor, tmp_path):
    pandas, _ = require_module("pandas"), require_module("pyarrow")
    columns = {"a": [1.5, 2.5, 4], "v": [[1, 2], [3, 5], [6, 9]], "label": ["x", "y", "x"]}
    pandas.DataFrame(columns).to_parquet(tmp_path / "rows.parquet")
    dataset = add(tmp_path / "rows.parquet")
    prepare, served = load_preprocessor(dataset), compute_served(dataset)
    frame = pandas.read_parquet(tmp_path / "rows.parquet")
    for raw in (frame, columns, frame.to_dict("records")):
        assert np.array_equal(prepare(raw), served)
    assert np.array_equal(prepare(frame.iloc[1]), served[1:2])


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_durations_are_seconds(add, load_preprocessor, tmp_path, unit):
    pandas, _ = require_module("pandas"), require_module("pyarrow")
    durations = np.array([90, "NaT", 30], "m8[s]").astype(f"m8[{unit}]")
    frame = pandas.DataFrame({"wait": durations, "label": ["x", "y", "x"]})
    frame.to_parquet(tmp_path / "rows.parquet")
    dataset = add(tmp_path / "rows.parquet")
    served = compute_served(dataset, normalize="none")
    assert served[::2, 0].tolist() == [90, 30]
    for raw in (frame, frame.to_dict("records")):
        assert np.array_equal(load_preprocessor(dataset, normalize="none")(raw), served)


def test_missing_number_is_filled_and_unseen_category_is_zero(add, load_preprocessor):
    prepare = load_preprocessor(add("a,b,label\n1,p,x\n3,q,y\n"), normalize="none")
    assert prepare([{"a": None, "b": ""}]).tolist() == [[2, 0, 0]]
    with pytest.warns(UserWarning, match="'r'"):
        assert prepare([{"a": 1, "b": "r"}]).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([{"a": 1}], "no column 'b'"),
        ([{"a": 1, "b": "p"}, {"a": "x", "b": "p"}], "Row 1, column 'a'"),
        ([{"a": "500 mm", "b": "p"}], "'500 mm' is not a number in 'm'"),
        ([[1, 2, 3, 4]], "4 values"),
        ("rows.csv", "csv.DictReader"),
    ],
)
def test_invalid_rows_are_error(add, load_preprocessor, rows, expected):
    with pytest.raises(BatchwellError, match=expected):
        load_preprocessor(add("a,b,label\n1 m,p,x\n3 m,q,y\n"))(rows)


@pytest.mark.parametrize("other_row", [{"w": "80", "h": "1,5"}, {"w": "80,5", "h": "1"}])
def test_row_does_not_depend_on_other_rows(add, load_preprocessor, other_row):
    dataset = add(make_table("w,h,label", lambda n: f"{70 + n}.25,{n}.5,{n % 2}"))
    prepare = load_preprocessor(dataset, normalize="none")
    assert prepare([{"w": "80.125", "h": "2"}, other_row])[0].tolist() == [80.125, 2]


@pytest.mark.filterwarnings("error")
def test_ambiguous_number_follows_source_or_is_error(add, load_preprocessor):
    prepare = load_preprocessor(add(DECIMAL_COMMAS), normalize="none")
    assert prepare([["180.5", "80,125", "1.200"]]).tolist() == [[180.5, 80.125, 1200]]
    with pytest.raises(BatchwellError, match=r"'80\.125' is ambiguous"):
        prepare([["180", "80.125", "900"]])


def test_image_files_give_served_values(add, load_preprocessor, tmp_path):
    paths = [tmp_path / "photos" / name / "a.png" for name in ("cat", "dog")]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        path.write_bytes(encode_image(make_noise(9, 7, 3, seed=seed)))
    dataset = add(tmp_path / "photos", shape=(4, 5))
    prepare, x = load_preprocessor(dataset, channels_first=True), read_x(dataset)
    files = [BytesIO(path.read_bytes()) for path in paths]
    for raw in (paths, map(str, paths), [Image.open(path) for path in paths], files, x):
        assert np.array_equal(prepare(raw), compute_served(dataset, channels_first=True))
    with pytest.raises(BatchwellError, match="raw values"):
        prepare(x / 255)
    with pytest.raises(BatchwellError, match="shape"):
        prepare(x.transpose(0, 3, 1, 2))
    assert np.array_equal(read_x(add(paths[1].parent, like=dataset)), x[1:])


@pytest.mark.parametrize("options", [{"short_side": 12}, {"shape": (8, 8)}])
def test_images_and_masks_of_any_size_give_served_values(add, load_preprocessor, options):
    images = [make_noise(16 + n, 20, 3, seed=n) for n in range(3)]
    image_files = {f"images/{n}.png": encode_image(image) for n, image in enumerate(images)}
    mask_files = {
        f"masks/{n}.png": encode_image(image[..., 0] % 3) for n, image in enumerate(images)
    }
    dataset = add(image_files | mask_files, **options)
    prepare = load_preprocessor(dataset, image_size=8)
    served = {name: compute_served(dataset, name, image_size=8) for name in ("image", "mask")}
    rows = {"image": list(image_files.values()), "mask": list(mask_files.values())}
    np.testing.assert_equal(prepare(rows, fields=["image", "mask"]), served)
    assert np.array_equal(prepare(rows["image"]), served["image"])
    if "short_side" in options:
        assert np.array_equal(prepare(images), served["image"])


def test_dataset_without_x_gives_dict_of_input_fields(add, load_preprocessor):
    arrays = {"input_ids": np.arange(24).reshape(6, 4), "attention_mask": np.ones((6, 4), np.int8)}
    prepare = load_preprocessor(add({"a.npz": encode_npz(**arrays, labels=[0, 1] * 3)}))
    rows = [{name: array[n].tolist() for name, array in arrays.items()} for n in range(6)]
    for raw in (arrays, rows):
        result = prepare(raw)
        assert list(result) == list(arrays)
        for name, array in arrays.items():
            np.testing.assert_array_equal(result[name], array, strict=True)
    with pytest.raises(BatchwellError, match="no field 'attention_mask'"):
        prepare({"input_ids": arrays["input_ids"]})


def test_column_fields_are_returned_on_request(add, load_preprocessor):
    dataset = add(TEXT, fields=["count", "colour:class"])
    prepare, names = load_preprocessor(dataset), ["x", "count", "colour"]
    result = prepare(csv.DictReader(TEXT.splitlines()), fields=names)
    np.testing.assert_equal(result, {name: compute_served(dataset, name) for name in names})
    with pytest.raises(BatchwellError, match="Did you mean 'count'"):
        prepare([{"size": 1}], fields=["cont"])


def test_pixels_on_other_scale_are_error(add, load_preprocessor, expect_error):
    pixels = make_noise(4, 8, 8, 3)
    unit, full = (add({"a.npz": encode_npz(x=pixels / top, y=[0, 1] * 2)}) for top in (255, 1))
    image_file = encode_image(pixels[0])
    for dataset, invalid, valid in [(unit, image_file, pixels / 255), (full, pixels / 255, pixels)]:
        prepare = load_preprocessor(dataset)
        assert abs(prepare(valid).mean()) < 1e-5
        with pytest.raises(BatchwellError, match="scale of the training data"):
            prepare(invalid)
    assert "scale of the training data" in expect_error({"a.png": image_file}, unit)


def test_bytes_up_to_255_are_error_for_pixels_up_to_16(add, load_preprocessor):
    digits = add("a,b,c,d,label\n0,16,3,4,x\n16,2,0,1,y\n", shape=(2, 2))
    with pytest.raises(BatchwellError, match="go up to 16"):
        load_preprocessor(digits)(np.full((1, 2, 2), 255))


def test_single_image_is_accepted_for_table_of_pixels(add, load_preprocessor):
    dataset = add("a,b,c,d,label\n0,9,200,3,x\n7,1,2,255,y\n", shape=(2, 2))
    x = read_x(dataset)
    for image in (x[1], x[1, ..., 0]):
        assert np.array_equal(load_preprocessor(dataset)(image), compute_served(dataset)[1:])


def test_label_among_unnamed_values_is_not_taken_for_id(add, load_preprocessor):
    prepare = load_preprocessor(add("id,a,b,label\n7,1,2,0\n8,3,5,1\n"))
    assert np.array_equal(prepare([[1, 2]]), prepare([[7, 1, 2, 0]]))
    with pytest.raises(BatchwellError, match="name the columns"):
        prepare([[1, 2, 0]])


@pytest.mark.parametrize("header", ["# a,b,label", "'a','b','label'", '\ufeff"a",b,label'])
def test_column_names_match_as_in_add(add, load_preprocessor, header):
    text = f"{header}\n1,2,0\n3,5,1\n"
    prepare = load_preprocessor(add(text), normalize="none")
    assert prepare(csv.DictReader(text.splitlines())).tolist() == [[1, 2], [3, 5]]


def test_error_explains_name_of_repeated_column(add, load_preprocessor):
    text = "a,a,label\n1,2,0\n3,5,1\n"
    with pytest.raises(BatchwellError, match="second column 'a'"):
        load_preprocessor(add(text))(csv.DictReader(text.splitlines()))


@pytest.mark.parametrize("predictions", [[1, 0], [1.0, 0.0], [[-3, 2], [0.9, 0.1]], [[0.8], [0.3]]])
def test_class_names_accepts_numbers_scores_and_probabilities(add, load_preprocessor, predictions):
    assert load_preprocessor(add(TEXT)).class_names(predictions) == ["yes", "no"]


@pytest.mark.parametrize(
    ("class_count", "predictions", "expected"),
    [
        (2, [0.9, 0.1], "one row of scores"),
        (3, [0.0, 0.0, 1.0], "one row of scores"),
        (2, [-1], "from 0 to 1"),
        (2, [[np.nan, np.nan]], "NaN"),
    ],
)
def test_class_names_refuses_invalid_predictions(
    add, load_preprocessor, class_count, predictions, expected
):
    dataset = add(make_table("a,label", lambda n: f"{n}.5,{n % class_count}"))
    with pytest.raises(BatchwellError, match=expected):
        load_preprocessor(dataset).class_names(predictions)


def test_class_names_accepts_tensor_with_gradient(add, load_preprocessor):
    scores = require_module("torch").tensor([[0.1, 0.9]], requires_grad=True)
    assert load_preprocessor(add(TEXT)).class_names(scores) == ["yes"]


@pytest.mark.parametrize(("text", "expected"), [('{"format": 3}', "Upgrade"), ("[", "not a prep")])
def test_load_refuses_other_files(tmp_path, text, expected):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(BatchwellError, match=expected) as caught:
        Preprocessor.load(tmp_path / "other.json")
    assert caught.value.code == "bad_file"


def test_import_loads_no_heavy_library():
    code = (
        "import sys, batchwell._preprocessor; print({'PIL', 'duckdb', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
