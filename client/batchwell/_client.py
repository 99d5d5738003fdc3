"""`Client`: the entry point of the library."""

import os
import secrets
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from batchwell._arguments import create_read_settings, parse_options, resolve_classes
from batchwell._batches import Batches
from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.options import Options, SelectOptions
from batchwell._core.upload import UploadHeader
from batchwell._publishing.python_data import ColumnRoles, create_upload, log_notes
from batchwell._publishing.tables import read_tables
from batchwell._publishing.upload import UploadArray, send_upload
from batchwell._streaming.cache.directory import CacheDirectory
from batchwell._streaming.source import ReadSettings, Source, Transform
from batchwell._streaming.stream import Stream
from batchwell._streaming.structure import Batch, Fields
from batchwell._transport.addresses import DEFAULT_URL, get_dataset_path, parse_addresses
from batchwell._transport.replica import ConnectionSettings, Replica
from batchwell._transport.retry import ReplicaSet
from batchwell._transport.tokens import Token

MAX_TIMEOUT_SECONDS = 2e6  # Sockets count milliseconds in 32 bits.
BATCHES_ONLY_ARGUMENTS = frozenset({"batch_size", "remainder", "repeat", "start", "transform"})
ORIGIN_DTYPES = {"index": np.int64, "file": object, "line": np.int64, "id": object}


class Client:
    """A connection to a batchwell server, or to several replicas of one.

    A pickled client or stream contains no token. After unpickling it uses BATCHWELL_TOKEN.

    Args:
        url: An address, or a list of replicas. Default: BATCHWELL_URL, or http://127.0.0.1:8000.
        token: The server's token. Default: BATCHWELL_TOKEN.
        write_token: The token for adding and removing datasets. Default: BATCHWELL_WRITE_TOKEN.
        ca: A PEM file of certificates to trust in addition to the system's. Default: BATCHWELL_CA.
        timeout: The seconds without data after which the client reconnects.
        retry_for: The seconds without progress after which the client raises an error.
        compress: Whether to request zstd. Default: unless the server is on loopback.
        cache_dir: The directory of the disk cache. Default: BATCHWELL_CACHE_DIR, or the user's
            cache directory.
        cache_size: The cache's limit, in bytes or as a string such as "50GB". Default:
            BATCHWELL_CACHE_SIZE, or 20 GiB.

    Raises:
        BatchwellError: If an argument is invalid. No request is made yet.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        write_token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        timeout: float = 30,
        retry_for: float = 600,
        compress: bool | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
    ) -> None:
        urls = parse_addresses(url or os.environ.get("BATCHWELL_URL") or DEFAULT_URL)
        _check_durations(timeout, retry_for)
        settings = ConnectionSettings(
            token=Token(token, "BATCHWELL_TOKEN"),
            timeout=min(float(timeout), MAX_TIMEOUT_SECONDS),
            ca_file=_resolve_ca_file(ca),
            compress=compress,
        )
        self._replicas = ReplicaSet([Replica(url, settings) for url in urls], float(retry_for))
        self._write_token = Token(write_token, "BATCHWELL_WRITE_TOKEN")
        self._cache_directory = CacheDirectory(cache_dir, cache_size)

    def __repr__(self) -> str:
        return f"Client({','.join(replica.url for replica in self._replicas.replicas)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close idle connections. The client and its streams reconnect if they are used again."""
        for replica in self._replicas.replicas:
            replica.close()

    def datasets(self) -> list[dict[str, Any]]:
        """List the server's datasets.

        Returns:
            For each dataset, what `info` returns.

        Raises:
            BatchwellError: If the server is unreachable or rejects the token.
        """
        return list(self._replicas.fetch_json("/v1/datasets"))

    def info(self, name: str) -> dict[str, Any]:
        """Describe a dataset.

        Args:
            name: The dataset.

        Returns:
            Its `status` and, if that is "ready", its `fields`, `classes`, `splits` and `stats`.

        Raises:
            BatchwellError: If the dataset is unknown or the server is unreachable.
        """
        return dict(self._replicas.fetch_json(get_dataset_path(name)))

    def batches(
        self,
        name: str,
        split: str = "train",
        *,
        fields: Fields | None = None,
        transform: Transform | None = None,
        cache: bool | None = None,
        decode: Literal["client", "server"] | None = None,
        num_threads: int | None = None,
        **options: Any,
    ) -> Batches:
        """Create a stream of batches. If the server is downloading the dataset, wait for it.

        Args:
            name: The dataset.
            split: A split's name, a slice such as "train[:10%]", or a sum such as "train+val".
            fields: Field names, "x", "y", "index" or "weight": a tuple for tuple batches, or a
                dict from keys to names for dict batches. Default: ("x", "y"), with "weight" if
                the dataset has weights, or a dict of all fields if it has no x.
            transform: Called as `transform(batch, rng)` on each NumPy batch, and returns the new
                batch. `rng` depends only on the seed, the batch's position and the shard.
            cache: False disables the disk cache for this stream.
            decode: Where images are decoded and augmented: "client" (default) or "server".
            num_threads: The threads that decode and transform, or with decode="server" the
                connections. Default: based on the usable cores, or on the replicas.
            **options: `batch_size`, `seed`, `shuffle`, `shard`, `augment` and the other options
                in docs/reference.md.

        Returns:
            The stream. Each loop over it is the next epoch.

        Raises:
            BatchwellError: If an option is invalid, the dataset, split or field is unknown, or
                the server is unreachable.
        """
        settings = create_read_settings(
            fields, transform, cache, decode, num_threads, self._cache_directory
        )
        return Batches(self._create_stream(name, parse_options(Options, split, options), settings))

    def arrays(
        self,
        name: str,
        split: str = "train",
        *,
        fields: Fields | None = None,
        cache: bool | None = None,
        decode: Literal["client", "server"] | None = None,
        num_threads: int | None = None,
        **options: Any,
    ) -> Batch:
        """Read a whole split into memory, in stored order unless `shuffle=True`.

        Args:
            name: The dataset.
            split: As for `batches`.
            fields: As for `batches`.
            cache: As for `batches`.
            decode: As for `batches`.
            num_threads: As for `batches`.
            **options: Those of `batches`, except `batch_size`, `remainder`, `repeat` and `start`.

        Returns:
            A tuple or dict with one array per field.

        Raises:
            BatchwellError: As for `batches`.
        """
        if invalid_names := BATCHES_ONLY_ARGUMENTS & options.keys():
            raise BatchwellError(
                f"arrays() returns a whole split; {min(invalid_names)} applies only to batches()."
            )
        settings = create_read_settings(
            fields, None, cache, decode, num_threads, self._cache_directory
        )
        # Steps of one row avoid the limit on a batch's size, and a second copy of the split.
        options |= {"shuffle": options.get("shuffle") or False, "batch_size": 1}
        stream = self._create_stream(name, parse_options(Options, split, options), settings)
        return _read_all_rows(stream.source, stream.options)

    def rows(self, name: str, split: str = "train", **options: Any) -> dict[str, Array]:
        """Trace the rows of a split to their source.

        Args:
            name: The dataset.
            split: As for `batches`.
            **options: The options of `batches` that select rows.

        Returns:
            The arrays `index`, `file`, `line` and `id`, in the order of `arrays`.

        Raises:
            BatchwellError: As for `batches`.
        """
        parsed_options = parse_options(SelectOptions, split, options)
        query = resolve_classes(self._replicas, name, parsed_options).to_query()
        columns = self._replicas.fetch_json(f"{get_dataset_path(name)}/rows", query)
        return {key: np.array(columns[key], dtype) for key, dtype in ORIGIN_DTYPES.items()}

    def add_dataset(
        self,
        name: str,
        data: Any = None,
        *,
        splits: Mapping[str, Any] | None = None,
        x: str | Sequence[str] | None = None,
        y: str | Sequence[str] | None = None,
        weight: str | None = None,
        kinds: Mapping[str, str] | None = None,
        classes: Sequence[str] | None = None,
        replace: bool = False,
        progress: bool | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Upload data, which the server adds as `batchwell add` would. Needs the write token.

        Args:
            name: The dataset.
            data: A dict of arrays, an `(x, y)` tuple, a pandas or Polars DataFrame, an Arrow
                table, or a Hugging Face Dataset or DatasetDict.
            splits: Instead of `data`: a dict from "train", "val" or "test" to such data.
            x: The array that is `x`, or a list of the feature columns. Default: inferred.
            y: The label's column or array, or a list of columns. Default: inferred.
            weight: The column of sample weights.
            kinds: The columns or arrays to keep as fields of their own, each with its kind:
                "features", "image", "mask", "class" or "raw".
            classes: The name of each class number in `y`.
            replace: Whether to add a version if the dataset exists.
            progress: Whether to show a progress bar. Default: in a terminal or a notebook.
            **options: Other flags of `batchwell add`, such as `val`, `group`, `drop` and `like`.

        Returns:
            What `info` returns. The server's notes on what it inferred are logged.

        Raises:
            BatchwellError: If the data or an option is invalid, the dataset exists, or the server
                refuses writes. Nothing is stored then.
        """
        roles = ColumnRoles(x, y, weight, kinds or {}, classes)
        header, arrays = create_upload(read_tables(data, splits), roles, options)
        info = self._send_upload(name, header, arrays, replace=replace, progress=progress)
        log_notes(info.pop("notes"))
        return info

    def remove_dataset(self, name: str) -> None:
        """Delete every version of a dataset. Needs the write token.

        Args:
            name: The dataset.

        Raises:
            BatchwellError: If the dataset is not stored, or the server refuses writes.
        """
        replica = self._replicas.find_reachable_replica()
        replica.send_write_request("DELETE", get_dataset_path(name), {}, self._write_token)

    def list_versions(self, name: str) -> list[dict[str, Any]]:
        """List a dataset's versions. The option `fingerprint` of `batches` selects one.

        Args:
            name: The dataset.

        Returns:
            The `fingerprint`, `created`, `rows` and `bytes` of each version, newest first.

        Raises:
            BatchwellError: If the dataset is unknown or the server is unreachable.
        """
        return list(self._replicas.fetch_json(f"{get_dataset_path(name)}/versions"))

    def _send_upload(
        self,
        name: str,
        header: UploadHeader,
        arrays: Sequence[UploadArray],
        *,
        replace: bool,
        progress: bool | None = None,
    ) -> dict[str, Any]:
        replica = self._replicas.find_reachable_replica()
        return send_upload(
            replica,
            self._write_token,
            name,
            header,
            arrays,
            replace=replace,
            show_progress=progress,
        )

    def _create_stream(self, name: str, options: Options, settings: ReadSettings) -> Stream:
        seed_is_given = "seed" in options.model_fields_set
        fingerprint_is_given = options.fingerprint is not None
        if options.shard[1] > 1:
            options.check_shareable(seed_is_given=seed_is_given)
        if not seed_is_given:
            options = options.replace(seed=secrets.randbits(32) if options.is_random else 0)
        options = resolve_classes(self._replicas, name, options)
        source = Source(self._replicas, name, options, settings)
        return Stream(
            source,
            options.replace(fingerprint=source.info.fingerprint),
            seed_is_given=seed_is_given,
            fingerprint_is_given=fingerprint_is_given,
        )


def _read_all_rows(source: Source, options: Options) -> Batch:
    max_row_count = -(-source.info.rows // options.shard[1])
    arrays = [np.empty((max_row_count, *shape), dtype) for dtype, shape in source.specs]
    start = 0
    for block in source.read_pass(options):
        step_count, batch_size = block.arrays[0].shape[:2]
        stop = start + step_count * batch_size
        for array, block_array in zip(arrays, block.arrays, strict=True):
            array[start:stop] = block_array.reshape(stop - start, *array.shape[1:])
        start = stop
    return source.structure.pack(array[:start] for array in arrays)


def _check_durations(timeout: float, retry_for: float) -> None:
    if not (isinstance(timeout, Real) and timeout > 0):
        raise BatchwellError(f"timeout takes seconds above 0, or math.inf, not {timeout!r}.")
    if not (isinstance(retry_for, Real) and retry_for >= 0):
        raise BatchwellError(f"retry_for takes seconds from 0, or math.inf, not {retry_for!r}.")


def _resolve_ca_file(ca: str | os.PathLike[str] | None) -> str | None:
    ca_file = os.fspath(ca or os.environ.get("BATCHWELL_CA", ""))
    if ca_file and not Path(ca_file).is_file():
        raise BatchwellError(f"The CA file {ca_file} does not exist.")
    return ca_file or None
