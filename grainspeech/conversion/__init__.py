"""Entries to a corpus: plan, shard tasks, publication."""
