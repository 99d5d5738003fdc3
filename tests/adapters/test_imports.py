import subprocess
import sys

import pytest

from batchwell import BatchwellError, fit


@pytest.mark.slow
def test_importing_batchwell_loads_no_framework():
    code = "import sys; from batchwell import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"batchwell"} == {"batchwell", "fastapi", "keras", "tensorflow", "torch"} & set(loaded)


def test_error_names_missing_framework(open_stream, monkeypatch):
    for framework, use in [
        ("torch", open_stream().to_torch),
        ("tensorflow", open_stream().to_tf),
        ("tensorflow", lambda: fit(None, open_stream(), checkpoint="unused")),
    ]:
        monkeypatch.setitem(sys.modules, framework, None)
        with pytest.raises(BatchwellError, match=rf'pip install "batchwell\[{framework}]"'):
            use()
