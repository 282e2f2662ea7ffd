"""What `grainspeech demo` runs."""
