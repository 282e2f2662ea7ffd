"""The C code, and `library.py`, which loads it. Everything that it does for reading has a slower twin in Python."""
