"""`Tokens`, and what it needs to turn text into ids."""
