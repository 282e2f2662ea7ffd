"""A view's columns, and the choices that are made by them: filters, groups and splits."""
