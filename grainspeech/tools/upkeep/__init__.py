"""Jobs on a corpus that exists: relabel, verify, export."""
