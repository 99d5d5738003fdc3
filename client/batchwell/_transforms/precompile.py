"""Fills Numba's on-disk cache with the kernels that most datasets use, e.g. in an image build.

Run it as `python -m batchwell._transforms.precompile`.
"""

import numpy as np

from batchwell._core.options import TransformOptions
from batchwell._core.schema import FieldInfo, Roles, Schema, Stats
from batchwell._transforms.fields import create_field_transform

_STATS = Stats(mean=[0], std=[1], min=[0], max=[1], count=[1])
_SHAPE = (2, 2, 1)


def compile_common_kernels() -> None:
    for dtype, options in [
        ("uint8", TransformOptions(image_size=(4, 4), channels_first=True)),
        ("float32", TransformOptions()),
        ("float64", TransformOptions()),
    ]:
        field = FieldInfo(kind="image", dtype=dtype, shape=_SHAPE, stats=_STATS)
        schema = Schema(fields={"x": field}, roles=Roles(x="x"))
        create_field_transform(schema, "x", options).transform_rows(np.zeros((1, *_SHAPE), dtype))


if __name__ == "__main__":
    compile_common_kernels()
