"""Helpers that several test files use."""

import io
import json
import shutil

import msgpack
import numpy as np
import pytest
import urllib3

from batchwell._core.arrays import EncodedRows
from batchwell._core.inputs import Inputs
from batchwell._core.schema import ROLE_NAMES, FieldInfo, Roles, Schema
from batchwell_service.server.process import ServerProcess
from batchwell_service.storage.assembly import Metadata, assemble_dataset, describe_array
from batchwell_service.storage.duplicates import find_duplicates, select_input_rows
from batchwell_service.storage.leaks import find_leaks
from batchwell_service.storage.origins import Origins


def require_module(module):
    """Import an optional library, or skip the test."""
    return pytest.importorskip(module, reason=f"{module} is not installed")


def require_program(name):
    """Return the path of an optional program, or skip the test."""
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def run_server(data_dir, *arguments, **options):
    """Return a context manager for real uvicorn in another process, with `.url` and `.process`."""
    return ServerProcess(*arguments, "--data-dir", data_dir, **options)


def make_dataset(name, x=None, y=None, *, classes=None, splits=None, **options):
    """Return a dataset in memory, with any schema.

    Args:
        name: The dataset's name.
        x: Rows of the field `x`: images if they have 3 axes or are encoded, else features.
        y: Rows of the field `y`. One integer per row is a class; one float is stored as float32.
        classes: The class names of `y`; by default c0, c1, ...
        splits: Row indexes by split; by default, all rows are `train`.
        **options: `fields` (more rows by name, `raw` by default; a list of `bytes` is encoded
            images), `kinds` (by field name), `roles` (such as `{"x": "image"}`; by default, fields
            named x, y and weight), `groups` (a key per row), `ids`, `features` (column names).
    """
    values = {key: rows for key, rows in {"x": x, "y": y}.items() if rows is not None}
    values |= options.pop("fields", {})
    roles = {role: role for role in ROLE_NAMES if role in values} | options.pop("roles", {})
    kinds = options.pop("kinds", {})
    fields, field_rows = {}, {}
    for key, rows in values.items():
        role = next((role for role, field_name in roles.items() if field_name == key), None)
        fields[key], field_rows[key] = _make_field(rows, role, kinds.get(key), classes)
    schema = Schema(fields=fields, roles=Roles(**roles))

    duplicates = find_duplicates(*select_input_rows(schema, field_rows))
    row_count = len(duplicates)
    splits = {
        key: np.array(rows, int) for key, rows in (splits or {"train": range(row_count)}).items()
    }
    group_keys = options.pop("groups", None)
    groups = None if group_keys is None else find_duplicates(np.asarray(group_keys))
    label_classes = fields[roles["y"]].classes if "y" in roles else None
    labels = field_rows.get(roles.get("y"))
    origins = Origins.from_file("made-up", np.arange(1, row_count + 1), options.pop("ids", ()))
    metadata = Metadata(
        splits=splits,
        groups=duplicates if groups is None else groups,
        leaks=find_leaks(duplicates, labels, label_classes, splits, groups=groups),
        inputs=Inputs(group=[] if groups is None else ["group"]),
        source="made up by a test",
        **options,
    )
    return assemble_dataset(name, schema, field_rows, origins, metadata)


def _make_field(rows, role, kind, classes):
    if isinstance(rows[0], bytes):
        kind = kind or "image"
        shape = (0, 0, 3) if kind == "image" else (0, 0)
        field = FieldInfo(kind=kind, dtype="uint8", shape=shape, encoded=True)
        return field, EncodedRows.from_files(rows)
    rows = np.asarray(rows)
    is_scalar_label = role == "y" and rows.ndim == 1
    if kind is None and role == "x":
        kind = "image" if rows.ndim == 4 else "features"
    if kind is None and is_scalar_label and (classes or rows.dtype.kind == "i"):
        kind = "class"
    if kind == "class":
        names = (role == "y" and classes) or [f"c{number}" for number in range(rows.max() + 1)]
        rows = rows.astype(np.int32)
        return describe_array(rows, kind, names), rows
    if kind is None and is_scalar_label:
        rows = rows.astype(np.float32)
    return describe_array(rows, kind or "raw"), rows


def encode_image(pixels, image_format="PNG", **options):
    """Return an array of pixels as the bytes of an image file."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format, **options)
    return file.getvalue()


def read_field(dataset, name):
    """Return all stored rows of a field, given by name or role."""
    return dataset.read_rows(name, np.arange(dataset.row_count))


def send_get_request(url, **headers):
    return urllib3.request("GET", url, headers=headers, retries=False, timeout=30)


def parse_problem(response):
    """Return the code and detail of an error response."""
    assert response.headers["Content-Type"] == "application/problem+json"
    document = json.loads(response.data)
    assert document["status"] == response.status
    return document["code"], document["detail"]


def parse_frames(response):
    """Return a response's msgpack maps with their arrays decoded, without the client's code."""

    def decode_array(value):
        if value.keys() == {"dtype", "shape", "data"}:
            return np.frombuffer(value["data"], value["dtype"]).reshape(value["shape"])
        return value

    assert response.status == 200, response.data
    unpacker = msgpack.Unpacker(object_hook=decode_array, max_buffer_size=0)
    unpacker.feed(response.data)
    return list(unpacker)


def fetch_batch(url):
    [batch] = parse_frames(send_get_request(url, Accept="application/msgpack"))
    return batch
