"""From parts to a stored dataset: inference proposes an `IngestPlan`, and building applies it."""
