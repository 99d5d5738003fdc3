"""Long-running, bounded tests of a live server: `python -m soak.NAME`.

Each asserts its guarantee and prints its measurements. tests/deploy runs short versions.
"""
