"""Uploading a dataset to a server."""
