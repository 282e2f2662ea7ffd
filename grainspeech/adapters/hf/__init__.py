"""From a loader to the trainers of transformers."""
