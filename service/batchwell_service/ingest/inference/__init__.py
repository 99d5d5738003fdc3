"""The rules that propose an `IngestPlan`. docs/inference.md lists them."""
