"""The routes for versions, single rows, leaks and summaries."""

import numpy as np
import pytest

from tests.support import fetch_batch, make_dataset, parse_problem, send_get_request


@pytest.fixture
def datasets_url(server):
    return f"{server.url}/v1/datasets"


def test_fingerprint_selects_an_old_version(server, datasets_url):
    for row_count in (2, 3):
        server.store.save(make_dataset("versioned", np.eye(row_count)), replace=True)
    url = f"{datasets_url}/versioned"
    new, old = send_get_request(f"{url}/versions").json()
    assert (new["rows"], old["rows"]) == (3, 2)
    assert send_get_request(url).json()["fingerprint"] == new["fingerprint"]
    assert send_get_request(f"{url}?fingerprint={old['fingerprint']}").json()["shape"] == [2]
    assert fetch_batch(f"{url}/batch?fingerprint={old['fingerprint']}")["x"].shape == (2, 2)
    server.store.prune("versioned")
    assert (
        parse_problem(send_get_request(f"{url}/batch?fingerprint={old['fingerprint']}"))[0]
        == "fingerprint_mismatch"
    )


def test_row_has_stored_values_split_and_source(datasets_url, serve):
    x = np.float32([[0, 1], [5.1, np.nan]])
    splits = {"train": [0], "test": [1]}
    name = serve(x, [0, 1], fields={"tokens": np.int16([[1], [2]])}, splits=splits, ids=["a", "b"])
    assert send_get_request(f"{datasets_url}/{name}/rows/1").json() == {
        "index": 1,
        "split": "test",
        "file": "made-up",
        "line": 2,
        "id": "b",
        "label": "c1",
        "values": {"x": [5.1, None], "y": 1, "tokens": [2]},
        "position": None,
    }


@pytest.mark.parametrize("query", ["seed=3&epoch=2&batch_size=7", "repeat=true&start=5&fold=1,3"])
def test_row_position_is_where_the_batch_route_serves_it(datasets_url, query):
    index = fetch_batch(f"{datasets_url}/iris/batch?{query}&shard=1,2&step=0")["index"][4]
    row = send_get_request(f"{datasets_url}/iris/rows/{index}?{query}&shard=0,2").json()
    assert row["position"] == {"step": 0, "shard": 1, "offset": 4}


def test_leak_pairs_match_the_leak_counts(datasets_url, serve):
    x = np.float32([[1], [2], [3], [1], [2], [4]])
    name = serve(x, [0, 0, 0, 0, 1, 1], splits={"train": [0, 1, 2], "test": [3, 4, 5]})
    url = f"{datasets_url}/{name}"
    leaks = send_get_request(url).json()["leaks"]
    assert leaks["shared_rows"] == {"train/test": 2}
    assert send_get_request(f"{url}/leaks?key=train/test").json() == {
        "total": 2,
        "pairs": [[0, 3], [1, 4]],
    }
    assert send_get_request(f"{url}/leaks?key=train/test&offset=1&limit=1").json()["pairs"] == [
        [1, 4]
    ]
    conflicts = send_get_request(f"{url}/leaks?key=conflicting_rows").json()
    assert conflicts["total"] == leaks["conflicting_rows"]
    assert {index for pair in conflicts["pairs"] for index in pair} == {1, 4}
    assert parse_problem(send_get_request(f"{url}/leaks?key=train/val"))[0] == "bad_option"


@pytest.mark.parametrize("query", ["fold=1,4&classes=2,0", "partition=dirichlet:0.5:1/3"])
def test_summary_counts_the_rows_that_each_split_serves(datasets_url, query):
    summary = send_get_request(f"{datasets_url}/iris/summary?{query}").json()
    assert summary["selection"] == summary["splits"]["train"]
    assert summary["splits"].keys() == {"train", "val", "test"}
    for split, counts in summary["splits"].items():
        labels = fetch_batch(f"{datasets_url}/iris/batch?{query}&split={split}&batch_size=all")["y"]
        class_counts = np.bincount(labels, minlength=len(summary["classes"])).tolist()
        assert counts == {"rows": len(labels), "class_counts": class_counts}
