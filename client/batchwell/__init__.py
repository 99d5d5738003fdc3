"""The batchwell client: shuffled batches from a server, for NumPy, TensorFlow and PyTorch."""

from batchwell._batches import Batches, fit
from batchwell._client import Client
from batchwell._core.errors import BatchwellError
from batchwell._preprocessor import Preprocessor
from batchwell._private_server import start_server
from batchwell._reader import Reader

__version__ = "0.2.0"
__all__ = ["Batches", "BatchwellError", "Client", "Preprocessor", "Reader", "fit", "start_server"]
