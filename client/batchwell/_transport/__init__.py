"""HTTP requests, retries and server addresses."""
