"""Arrow Flight: each epoch a full shuffle, sent as record batches of stored rows."""

import numpy as np
import pyarrow as pa
from pyarrow import flight

from benchmarks.data import MAIN_DATASETS, load_train_rows


class Server(flight.FlightServerBase):
    def __init__(self) -> None:
        super().__init__("grpc://127.0.0.1:0")
        self._rows = {name: load_train_rows(name)[:2] for name in MAIN_DATASETS.values()}

    def do_get(self, context, ticket):
        name, row_count = ticket.ticket.decode().split()
        x, y = self._rows[name]
        schema = pa.schema({"x": pa.binary(x[0].nbytes), "y": pa.int32()})

        def iter_record_batches():
            order = np.random.default_rng().permutation(len(x))
            for first in range(0, len(x), int(row_count)):
                indexes = order[first : first + int(row_count)]
                pixels = pa.py_buffer(x.take(indexes, axis=0))
                column = pa.Array.from_buffers(schema.types[0], len(indexes), [None, pixels])
                yield pa.record_batch([column, pa.array(y.take(indexes))], schema=schema)

        return flight.GeneratorStream(schema, iter_record_batches())


server = Server()
print(f"grpc://127.0.0.1:{server.port}", flush=True)
server.serve()
