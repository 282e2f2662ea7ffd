"""Parsers of file syntaxes, such as CSV, JSON and tar. Several formats share each of them."""
