"""The server as curl and other clients see it."""

import numpy as np
import pytest
import zstandard
from urllib3 import request

from tests.support import fetch_batch, parse_frames, parse_problem, send_get_request


@pytest.fixture
def datasets_url(server):
    return f"{server.url}/v1/datasets"


def test_list_includes_status_of_each_dataset(datasets_url):
    listed = {entry["name"]: entry for entry in send_get_request(datasets_url).json()}
    assert listed["iris"] == send_get_request(f"{datasets_url}/iris").json()
    assert listed["mnist_sample"]["status"] == "ready"
    assert listed["kmnist"]["status"] == "unavailable"
    assert "batchwell add kmnist" in listed["kmnist"]["detail"]


def test_info_has_shape_classes_splits_and_statistics(datasets_url):
    info = send_get_request(f"{datasets_url}/iris").json()
    assert (info["shape"], info["classes"]) == ([4], ["setosa", "versicolor", "virginica"])
    assert info["splits"]["train"] == {"rows": 90, "class_counts": [30, 30, 30]}
    assert len(info["stats"]["mean"]) == len(info["stats"]["std"]) == 4


def test_json_and_msgpack_hold_the_same_batch(datasets_url):
    url = f"{datasets_url}/iris/batch?step=2&batch_size=40&seed=5"
    text, binary = send_get_request(url).json(), fetch_batch(url)
    assert binary["x"].shape == (10, 4)
    dtypes = {field: array.dtype.name for field, array in binary.items()}
    assert dtypes == {"x": "float32", "y": "int32", "index": "int64"}
    for field, array in binary.items():
        assert np.array_equal(np.array(text[field], array.dtype), array)
    assert text["labels"] == [text["classes"][label] for label in text["y"]]
    assert (
        send_get_request(f"{url}&format=msgpack").data
        == send_get_request(url, Accept="application/msgpack").data
    )


@pytest.mark.parametrize(
    "options",
    [
        "batch_size=100&split=train[:750]",
        "batch_size=2600&augment=crop:2,flip&one_hot=true",
        "batch_size=2400&remainder=pad&shard=1,2&augment=cutout:4",
        "batch_size=1&split=test[:3]&shard=1,2",
    ],
)
def test_stream_has_header_same_batches_as_batch_route_and_end_marker(datasets_url, options):
    header, *batches, end = parse_frames(
        send_get_request(f"{datasets_url}/mnist_sample/stream?{options}")
    )
    assert (header["type"], header["steps"], end) == ("header", len(batches), {"type": "end"})
    for step, streamed in enumerate(batches):
        assert (streamed.pop("type"), streamed.pop("step")) == ("batch", step)
        del streamed["checksum"]
        single = fetch_batch(f"{datasets_url}/mnist_sample/batch?{options}&step={step}")
        np.testing.assert_equal(streamed, single)


def test_stream_honours_step_and_every(datasets_url):
    _, *batches, _ = parse_frames(
        send_get_request(f"{datasets_url}/iris/stream?batch_size=10&step=3&every=2")
    )
    assert [batch["step"] for batch in batches] == [3, 5, 7]


def test_step_is_parsed_at_any_position_in_query(datasets_url):
    _, *batches, _ = parse_frames(
        send_get_request(f"{datasets_url}/iris/stream?seed=1&batch_size=5")
    )
    for query in ("step={}&seed=1&batch_size=5", "seed=1&step=0{}&batch_size=5&"):
        for step in (12, 0, 7):
            batch = fetch_batch(f"{datasets_url}/iris/batch?{query.format(step)}")
            np.testing.assert_equal(batch["index"], batches[step]["index"])


def test_padding_rows_have_zero_weight_and_negative_index(datasets_url):
    batch = fetch_batch(f"{datasets_url}/iris/batch?split=test&remainder=pad")
    assert batch["weight"].tolist() == [1] * 30 + [0] * 2
    assert batch["index"][30:].tolist() == [-1, -1]


def test_unescaped_plus_in_split_is_a_sum(datasets_url):
    assert len(fetch_batch(f"{datasets_url}/iris/batch?split=train+val&batch_size=all")["y"]) == 120


def test_zstd_is_used_only_if_accepted_and_data_is_compressible(datasets_url, serve):
    def fetch_stream(name, encoding):
        url, headers = f"{datasets_url}/{name}/stream?content=stored", {"Accept-Encoding": encoding}
        return request("GET", url, headers=headers, decode_content=False)

    noise = serve(np.random.default_rng(0).integers(0, 256, (500, 99), np.uint8), [0] * 500)
    plain, compressed = (
        fetch_stream("mnist_sample", "gzip, zstd;q=0"),
        fetch_stream("mnist_sample", "gzip, zstd"),
    )
    assert len(compressed.data) < len(plain.data) / 4
    reader = zstandard.ZstdDecompressor().stream_reader(compressed.data, read_across_frames=True)
    assert reader.read() == plain.data
    assert "Content-Encoding" not in fetch_stream(noise, "zstd").headers


@pytest.mark.parametrize(
    ("path", "status", "code", "message"),
    [
        ("irsi", 404, "unknown_dataset", "Did you mean 'iris'?"),
        ("iris/batch?split=tset", 404, "unknown_split", "Did you mean 'test'?"),
        ("iris/batch?batchsize=3", 400, "bad_option", "Did you mean 'batch_size'?"),
        ("iris/batch?batch_size=0", 400, "bad_option", "batch_size='0'"),
        ("iris/batch?seed=1&seed=2", 400, "bad_option", "given twice"),
        ("iris/batch?step=1&step=2", 400, "bad_option", "given twice"),
        ("iris/batch?step=1x", 400, "bad_option", "step='1x'"),
        ("iris/selection?step=1", 400, "bad_option", "Unknown option 'step'"),
        ("iris/batch?shard=2,2", 400, "bad_option", "counts from 0"),
        ("iris/batch?split=train[1", 400, "bad_option", "such as train[:10%]"),
        ("iris/batch?augment=flip", 400, "bad_option", "needs images"),
        ("iris/batch?step=3", 404, "step_out_of_range", "from 0 to 2"),
        ("iris/stream?step=4", 404, "step_out_of_range", "from 0 to 2"),
        ("iris/stream?fingerprint=abc", 409, "fingerprint_mismatch", "other data"),
        ("kmnist/stream", 409, "dataset_unavailable", "batchwell add kmnist"),
        ("iris/batch?fields=x,lable", 400, "bad_option", "Unknown field 'lable'"),
        ("iris/stream?content=stored&fields=", 400, "bad_option", "Unknown field ''"),
        ("iris/rows/150", 400, "bad_option", "from 0 to 149"),
        ("iris/rows/0?format=png", 400, "bad_option", "for images"),
        ("iris/batches", 404, "unknown_route", "/v1/datasets"),
    ],
)
def test_bad_request_returns_problem_that_names_the_cause(
    datasets_url, path, status, code, message
):
    response = send_get_request(f"{datasets_url}/{path}")
    assert (response.status, parse_problem(response)[0]) == (status, code)
    assert message in parse_problem(response)[1]


@pytest.mark.parametrize("body", [b"abc", np.uint32([150]).tobytes(), bytes(300_000)], ids=range(3))
def test_stored_route_rejects_invalid_indexes(datasets_url, body):
    assert request("POST", f"{datasets_url}/iris/stored", body=body).status == 400


def test_openapi_describes_every_option(server):
    paths = send_get_request(f"{server.url}/openapi.json").json()["paths"]
    parameters = paths["/v1/datasets/{name}/batch"]["get"]["parameters"]
    assert {"name", "split", "step", "augment"} <= {parameter["name"] for parameter in parameters}
    for operation in (operation for path in paths.values() for operation in path.values()):
        assert all(parameter["description"] for parameter in operation.get("parameters", []))


def test_rows_route_accepts_explicit_indexes(server):
    rows = f"{server.url}/v1/datasets/iris/rows?index="
    assert send_get_request(f"{rows}149,0").json()["line"] == [150, 1]
    for bad in ("150", "-1", "1,,2", "0&split=test"):
        assert parse_problem(send_get_request(rows + bad))[0] == "bad_option"


def test_errors_name_missing_train_split_and_trailing_slash(server, serve):
    name = serve(np.eye(2), [0, 1], splits={"test": [0, 1]})
    for path, cause in {
        f"{name}/batch?split=test&fit_on=train%2Bval": "`fit_on` names train",
        f"{name}/batch?split=test&fold=0,2": "`fold` divides train",
        "": "ends in a slash",
    }.items():
        assert cause in parse_problem(send_get_request(f"{server.url}/v1/datasets/{path}"))[1]


@pytest.mark.parametrize("path", ["", "/nope", "/iris", "/iris/rows", "/iris/batch"])
def test_json_ends_with_newline(server, path):
    assert send_get_request(f"{server.url}/v1/datasets{path}").data.endswith(b"\n")
