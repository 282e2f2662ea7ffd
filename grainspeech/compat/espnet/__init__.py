"""The samplers and the iterator factory of ESPnet."""
