"""batchwell against its peers. A suite is a module with a title and `run_suite(quick)`."""

from importlib import import_module

from benchmarks.results import Result


def measure_suite(name: str, quick: bool) -> tuple[str, list[Result]]:
    suite = import_module(f"benchmarks.{name}")
    return suite.__doc__.splitlines()[0], suite.run_suite(quick)
