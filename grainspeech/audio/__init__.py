"""Decoding, encoding and resampling: arrays in, arrays out."""
