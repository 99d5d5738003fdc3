"""The routes under /v1/datasets."""

from batchwell_service.server.routes import batches, datasets, publishing, rows

# Routes are matched in order, so the most frequent come first.
ROUTES = [
    route for module in (batches, datasets, rows, publishing) for route in module.router.routes
]
