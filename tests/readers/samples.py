"""Small files of each format, written without the code under test, and helpers that read them."""

import io
import pickle
import struct
import tarfile
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from batchwell import BatchwellError
from batchwell_service.readers import ReadOptions, read_parts
from batchwell_service.readers.encoded_images import EncodedImages, read_source

IDX_TYPE_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def read_files(*paths, **options):
    """Return the parts, copied so that they outlive the reader's temporary files."""
    with read_parts(paths, ReadOptions(**options)) as parts:
        return [
            replace(
                part,
                x=None if part.x is None else _copy_rows(part.x),
                arrays={name: _copy_rows(rows) for name, rows in part.arrays.items()},
                columns={name: column.copy() for name, column in part.columns.items()},
            )
            for part in parts
        ]


def _copy_rows(rows):
    if isinstance(rows, EncodedImages):
        files = (bytes(read_source(source)) for source in rows.sources)
        return replace(rows, sources=np.fromiter(map(memoryview, files), object))
    return rows.copy()


def get_read_error(*paths, code="bad_file", **options):
    """Return the message of the error that reading raises. It must not show an absolute path."""
    with pytest.raises(BatchwellError) as caught:
        read_files(*paths, **options)
    assert caught.value.code == code
    assert str(paths[0].parent) not in str(caught.value)
    return str(caught.value)


def get_skipped_files(parts):
    """Return the reason for each file that a note lists as skipped."""
    notes = [note for part in parts for note in part.notes if note.code == "skipped_files"]
    return {name: note.details["reason"] for note in notes for name in note.details["files"]}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def write_file(directory, name, content):
    return write_files(directory, {name: content}) / name


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encode_idx(array):
    type_code = IDX_TYPE_CODES[array.dtype.str[1:]]
    header = struct.pack(f">HBB{array.ndim}I", 0, type_code, array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def encode_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def encode_npz(*unnamed, **arrays):
    np.savez_compressed(file := io.BytesIO(), *unnamed, **arrays)
    return file.getvalue()


def encode_image(image, image_format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def decode_image(content):
    return np.asarray(Image.open(io.BytesIO(content)))


def encode_cifar_binary(images, *labels):
    return np.column_stack([*labels, flatten_channels_first(images)]).astype(np.uint8).tobytes()


def encode_cifar_pickle(images, protocol=2, **labels):
    batch = {key.encode(): value for key, value in labels.items()}
    return pickle.dumps({b"data": flatten_channels_first(images)} | batch, protocol)


def flatten_channels_first(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def encode_zip(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def encode_tar(files, **attributes):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            for key, value in attributes.items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()
