"""A linear classifier on the mean log spectrum, in plain JAX."""

import jax
import jax.numpy as jnp

Batch = dict[str, jax.Array]
_FRAME = 128
_BINS = 32  # up to 4 kHz
_LEARNING_RATE = 0.5


def initial_weights(classes: int) -> jax.Array:
    return jnp.zeros((_BINS + 1, classes))


def _logits(weights: jax.Array, batch: Batch) -> jax.Array:
    rows, samples = batch["audio"].shape
    frames = batch["audio"][:, : samples // _FRAME * _FRAME].reshape(rows, -1, _FRAME)
    power = jnp.abs(jnp.fft.rfft(frames * jnp.hanning(_FRAME))[..., :_BINS]) ** 2
    spectrum = jnp.log(power.sum(axis=1) / batch["audio_lengths"][:, None] + 1e-8)  # zero padding adds nothing
    spectrum = (spectrum - spectrum.mean(axis=1, keepdims=True)) / spectrum.std(axis=1, keepdims=True)
    return spectrum @ weights[:-1] + weights[-1]


def _loss(weights: jax.Array, batch: Batch) -> jax.Array:
    scores = jax.nn.log_softmax(_logits(weights, batch))
    losses = -jnp.take_along_axis(scores, batch["label"][:, None], axis=1)[:, 0]
    return jnp.sum(losses * batch["valid"]) / jnp.sum(batch["valid"])


def train_step(weights: jax.Array, batch: Batch) -> jax.Array:
    return weights - _LEARNING_RATE * jax.grad(_loss)(weights, batch)


def count_correct(weights: jax.Array, batch: Batch) -> jax.Array:
    return jnp.sum((_logits(weights, batch).argmax(axis=1) == batch["label"]) & batch["valid"])
