"""One reader per input format, each yielding `Entry`."""
