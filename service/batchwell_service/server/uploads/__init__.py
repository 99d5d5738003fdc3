"""Receiving an upload, and adding it to the store."""
