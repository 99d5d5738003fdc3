"""This checkout against another one, such as the previous release, each with its own server."""

import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from batchwell_service.server.process import ServerProcess
from benchmarks.adding import write_digits_csv
from benchmarks.data import MAIN_DATASETS, get_batch_sizes, load_train_rows
from benchmarks.processes import COMMAND
from benchmarks.results import ROW_RATE, Result
from benchmarks.timing import measure_seconds, run_alternating

# These use only names that every release has.
FIRST_BATCH = "import batchwell, sys; next(iter(batchwell.Client(sys.argv[1]).batches('rows')))"
UNCACHED_RATE = """
import batchwell, sys
from benchmarks.timing import measure_row_rate
train = batchwell.Client(sys.argv[1]).batches("rows", batch_size=int(sys.argv[2]), cache=False)
measure_row_rate(train.__iter__, 0.3)
print(measure_row_rate(train.__iter__, 0.7))
"""


class Checkout:
    def __init__(self, root: Path, store_directory: Path) -> None:
        self.env = {
            "PYTHONPATH": os.pathsep.join([str(root / "client"), str(root / "service")]),
            "BATCHWELL_DATA_DIR": str(store_directory),
        }
        self.url = ""

    def run_command(self, *command: object) -> str:
        return subprocess.check_output(
            list(map(str, command)), env=os.environ | self.env, text=True
        )

    def time_add(self, source: Path) -> float:
        arguments = "add", "rows", source, "--replace"
        return measure_seconds(partial(self.run_command, *COMMAND, *arguments))

    def time_first_batch(self) -> float:
        return measure_seconds(
            partial(self.run_command, sys.executable, "-c", FIRST_BATCH, self.url)
        )

    def measure_rate(self, batch_size: int) -> float:
        return float(self.run_command(sys.executable, "-c", UNCACHED_RATE, self.url, batch_size))


def run_suite(quick: bool) -> list[Result]:
    roots = {"this": Path(__file__).parents[1], "baseline": Path(os.environ["BENCHMARK_BASELINE"])}
    with TemporaryDirectory() as directory, ExitStack() as stack:
        checkouts = {key: Checkout(root, Path(directory, key)) for key, root in roots.items()}
        for checkout in checkouts.values():
            server = ServerProcess(env=checkout.env, log=subprocess.DEVNULL)
            checkout.url = stack.enter_context(server).url

        def compare_method(method, *arguments: object) -> list[float]:
            calls = {key: partial(method, each, *arguments) for key, each in checkouts.items()}
            return list(run_alternating(calls, 3).values())

        write_digits_csv(source := Path(directory, "digits.csv"), 60_000)
        times = compare_method(Checkout.time_add, source)
        results = [Result("Add a 60,000 x 785 CSV", "baseline", *times, "s", 1, True)]
        for title, name in MAIN_DATASETS.items():
            x, y, _, _ = load_train_rows(name)
            np.savez(source := Path(directory, "rows.npz"), x=x, y=y)
            for checkout in checkouts.values():
                checkout.time_add(source)
            for batch_size in get_batch_sizes(quick):
                rates = compare_method(Checkout.measure_rate, batch_size)
                case = f"{title} {batch_size}, NumPy, uncached"
                results.append(Result(case, "baseline", *rates, ROW_RATE, 1))
        seconds, baseline_seconds = compare_method(Checkout.time_first_batch)
        case, budget = "New process to first batch", baseline_seconds + 1.5
        return [*results, Result(case, "baseline + 1.5 s", seconds, budget, "s", 1, True)]
