"""Stored rows to model inputs: decoding, augmentation and normalization."""
