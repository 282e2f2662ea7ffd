"""Folders and zips of audio files, with the files that describe them."""
