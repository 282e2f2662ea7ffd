"""NeMo's manifests, plain and tarred."""
