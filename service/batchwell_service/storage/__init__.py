"""Datasets on disk: the writer, the store, statistics and duplicate detection."""
