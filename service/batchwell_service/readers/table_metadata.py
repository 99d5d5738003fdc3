"""What Hugging Face and pandas record in the key-value metadata of Parquet and Arrow files."""

import json
from collections.abc import Mapping, Sequence

_MALFORMED_METADATA_ERRORS = (LookupError, ValueError, TypeError, AttributeError)
TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def get_class_names(metadata: Mapping[bytes, bytes]) -> dict[str, Sequence[str]]:
    """Return the names of each `ClassLabel` column's numbers."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: [str(name) for name in feature["names"]]
            for column, feature in features.items()
            if "names" in feature
        }
    except _MALFORMED_METADATA_ERRORS:
        return {}


def get_duration_scales(metadata: Mapping[bytes, bytes]) -> dict[str, float]:
    """Return the ticks per second of each duration column, which Parquet holds as integers."""
    scales = {f"timedelta64[{unit}]": ticks for unit, ticks in TICKS_PER_SECOND.items()}
    try:
        return {
            column["field_name"]: scales[column["numpy_type"]]
            for column in json.loads(metadata[b"pandas"])["columns"]
            if column["numpy_type"] in scales
        }
    except _MALFORMED_METADATA_ERRORS:
        return {}
