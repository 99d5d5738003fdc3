"""Run the benchmarks and print their tables: `python -m benchmarks [SUITE ...]`."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import measure_suite
from benchmarks.results import format_table

SUITES = (
    "tf_function",
    "keras_fit",
    "numpy_loop",
    "torch_loop",
    "caching",
    "features",
    "other_shapes",
    "photographs",
    "server_decoding",
    "plain_http",
    "footprint",
    "slow_link",
    "adding",
    "adding_photographs",
)
# By default glibc returns large buffers to the system, and the peers then spend much of their time
# on page faults. batchwell reuses its own buffers, so this setting mostly helps the peers.
KEEP_FREED_MEMORY = ":".join(
    f"glibc.malloc.{name}={mebibytes << 20}"
    for name, mebibytes in {"mmap_threshold": 32, "trim_threshold": 1024, "top_pad": 64}.items()
)
MEMORY_SUITES = ("footprint", "adding", "adding_photographs")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--data", type=Path, default="../shared/data", help="see data.py")
    parser.add_argument("--store", type=Path, help="keep the added datasets here between runs")
    parser.add_argument("--quick", action="store_true", help="fewer cases and rounds")
    parser.add_argument("--stock-malloc", action="store_true", help="keep glibc's defaults")
    parser.add_argument("--chart", type=Path, help="draw the tf_function results into this SVG")
    parser.add_argument("--baseline", type=Path, help="a checkout to compare with (suite baseline)")
    arguments = parser.parse_args()
    available = [*SUITES, "baseline"] if arguments.baseline else SUITES
    if unknown := set(arguments.suites) - set(available):
        parser.error(f"unknown suite {unknown.pop()}")
    arguments.suites = arguments.suites or available
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with TemporaryDirectory() as scratch_directory:
        os.environ |= {
            "BENCHMARK_DATA": str(arguments.data.resolve()),
            "BENCHMARK_BASELINE": str((arguments.baseline or Path()).resolve()),
            "BATCHWELL_DATA_DIR": str(arguments.store or Path(scratch_directory, "store")),
            "BATCHWELL_CACHE_DIR": str(Path(scratch_directory, "cache")),
            "BATCHWELL_OFFLINE": "1",
            "TF_CPP_MIN_LOG_LEVEL": "3",
        }
        for name in arguments.suites:
            uses_defaults = arguments.stock_malloc or name in MEMORY_SUITES
            os.environ["GLIBC_TUNABLES"] = "" if uses_defaults else KEEP_FREED_MEMORY
            # One process each: importing a framework changes how the others allocate memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                title, results = executor.submit(measure_suite, name, arguments.quick).result()
            print(f"\n{title}\n\n{format_table(results)}", flush=True)
            if arguments.chart and name == "tf_function":
                import_module("benchmarks.chart").draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
