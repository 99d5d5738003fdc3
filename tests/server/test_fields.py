"""Named fields in every format and every kind of stream."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from urllib3 import request

from batchwell._core import wire
from batchwell._core.arrays import DTYPES
from tests.support import encode_image, fetch_batch, parse_frames, parse_problem, send_get_request

ROW_COUNT = 7
RANDOM = np.random.default_rng(0)
FIELD_NAMES = st.sampled_from(["tokens", "type", "step", "labels", "fields", "checksum", "größe"])
ROW_SPECS = st.tuples(st.sampled_from(sorted(DTYPES)), st.lists(st.integers(1, 3), max_size=3))


@pytest.fixture(scope="module")
def serve_url(server, serve):
    return lambda x, y, **options: f"{server.url}/v1/datasets/{serve(x, y, **options)}"


def list_array_names(frame):
    return {*frame.keys() & wire.TOP_LEVEL_NAMES, *frame.get("fields", ())}


def fetch_stored(url, query, indexes):
    return parse_frames(
        request("POST", f"{url}/stored?{query}", body=np.uint32(indexes).tobytes())
    )[:-1]


@pytest.mark.slow
@settings(max_examples=12)
@given(st.dictionaries(FIELD_NAMES, ROW_SPECS, min_size=1, max_size=4), st.data())
def test_random_schema_round_trips_through_every_format(serve_url, row_specs, data):
    stored = {
        name: RANDOM.integers(0, 100, (ROW_COUNT, *shape)).astype(dtype)
        for name, (dtype, shape) in row_specs.items()
    }
    url = serve_url(None, None, fields=stored)
    assert list_array_names(fetch_batch(f"{url}/batch")) == {"index", *stored}

    names = data.draw(st.lists(st.sampled_from(list(stored)), min_size=1, unique=True))
    fields = f"fields=index,{','.join(names)}"
    archive = dict(np.load(io.BytesIO(send_get_request(f"{url}/batch?{fields}&format=npz").data)))
    results = [
        {"index": archive.pop("index"), "fields": archive},
        fetch_batch(f"{url}/batch?{fields}"),
        *fetch_stored(url, fields, [5, 0, 5]),
    ]
    for content in ("batches", "stored", "index", "decoded"):
        results += parse_frames(
            send_get_request(f"{url}/stream?{fields}&batch_size=3&content={content}")
        )[1:-1]
    for result in results:
        assert list_array_names(result) == {"index", *names}
        for name in names:
            expected = stored[name][result["index"]]
            np.testing.assert_array_equal(result["fields"][name], expected, strict=True)
    document = send_get_request(f"{url}/batch?{fields}").json()
    assert document["fields"] == {name: stored[name][document["index"]].tolist() for name in names}


def test_default_fields_follow_the_roles(serve_url):
    x, y = np.eye(3), [0, 1, 0]
    weights = {"weight": np.float32([2, 3, 4]), "extra": np.arange(3)}
    assert list_array_names(fetch_batch(f"{serve_url(x, None)}/batch")) == {"x", "index"}
    url = serve_url(x, y, fields=weights)
    batch = fetch_batch(f"{url}/batch?shuffle=false&remainder=pad&batch_size=4")
    assert list_array_names(batch) == {"x", "y", "weight", "index"}
    assert batch["weight"].tolist() == [2, 3, 4, 0]
    _, block, _ = parse_frames(send_get_request(f"{url}/stream?content=index"))
    assert list_array_names(block) == {"y", "index"}
    assert list_array_names(fetch_stored(url, "", [0])[0]) == {"x"}


def test_requesting_y_of_unlabelled_rows_is_an_error(serve_url):
    url = serve_url(np.eye(2), [1.5, np.nan], splits={"train": [0], "unlabelled": [1]})
    assert (
        parse_problem(send_get_request(f"{url}/batch?split=unlabelled&fields=x,y"))[0]
        == "no_labels"
    )


def test_classes_relabel_stream_by_field_name_but_not_stored_rows(serve_url):
    roles = {"y": "species"}
    url = serve_url(np.eye(3), None, fields={"species": np.arange(3)}, roles=roles)
    query = "content=stored&fields=species&classes=2,0&shuffle=false"
    _, block, _ = parse_frames(send_get_request(f"{url}/stream?{query}"))
    assert block["fields"]["species"].tolist() == [1, 0]
    assert fetch_stored(url, "fields=y", [0, 2])[0]["y"].tolist() == [0, 2]


@pytest.fixture(scope="module")
def encoded_images(serve_url):
    shapes = [(30 + size, 50 - size) for size in range(ROW_COUNT)]
    files = [encode_image(RANDOM.integers(0, 256, (*shape, 3), np.uint8)) for shape in shapes]
    masks = [encode_image(RANDOM.integers(0, 4, shape, np.uint8)) for shape in shapes]
    return serve_url(files, masks, kinds={"y": "mask"}), files


def test_encoded_images_cross_the_network_as_their_files(encoded_images):
    url, files = encoded_images
    _, *blocks, _ = parse_frames(send_get_request(f"{url}/stream?content=stored&batch_size=3"))
    for frame in [*blocks, *fetch_stored(url, "fields=x", [4, 1])]:
        actual = np.split(frame["x"]["files"], frame["x"]["offsets"][1:-1])
        assert [file.tobytes() for file in actual] == [files[index] for index in frame["index"]]


@pytest.mark.slow
def test_decoded_blocks_equal_unnormalized_batches(encoded_images):
    url, _ = encoded_images
    query = "image_size=16&augment=resized_crop,flip&batch_size=2&repeat=true&step=1&every=2&stop=6"
    _, *blocks, _ = parse_frames(send_get_request(f"{url}/stream?{query}&content=decoded"))
    _, *batches, _ = parse_frames(send_get_request(f"{url}/stream?{query}&normalize=none"))
    assert [batch["step"] for batch in batches] == [1, 3, 5]
    for name in ("x", "y"):
        actual = np.concatenate([block[name] for block in blocks])
        expected = np.concatenate([batch[name] for batch in batches])
        np.testing.assert_array_equal(actual, expected, strict=True)
