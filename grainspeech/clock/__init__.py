"""Where an example's samples, frames and turns are in storage, and when they are heard."""
