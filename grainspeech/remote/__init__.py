"""`gs://` and `s3://`: one client, under one policy for concurrency, timeouts and retries."""
