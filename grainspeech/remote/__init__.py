"""`gs://` and `s3://`: thin backends under one policy for concurrency, timeouts and retries."""
