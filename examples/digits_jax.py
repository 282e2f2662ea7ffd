"""Trains a spoken-digit classifier on FSDD with Flax and Optax."""

import jax
import jax.numpy as jnp
import optax
from digits import make_loaders
from flax import nnx

from grainspeech.jax import JaxLoader

FRAME, HOP, WIDTH = 256, 128, 96
Batch = dict[str, jax.Array]


class Classifier(nnx.Module):
    def __init__(self, classes: int, rngs: nnx.Rngs) -> None:
        sizes = (FRAME // 2 + 1, WIDTH, WIDTH)
        self.layers = nnx.List(
            nnx.Conv(size, WIDTH, 5, kernel_dilation=2**i, rngs=rngs) for i, size in enumerate(sizes)
        )
        self.output = nnx.Linear(WIDTH, classes, rngs=rngs)

    def __call__(self, audio: jax.Array) -> jax.Array:
        audio = audio / (jnp.abs(audio).max(axis=1, keepdims=True) + 1e-6)
        frames = audio[:, jnp.arange(0, audio.shape[1] - FRAME + 1, HOP)[:, None] + jnp.arange(FRAME)]
        hidden = jnp.log(jnp.abs(jnp.fft.rfft(frames * jnp.hanning(FRAME))) + 0.01) / 3 + 1
        for layer in self.layers:
            hidden = nnx.relu(layer(hidden))
        return self.output(hidden.max(axis=1))


@nnx.jit
def train_step(model: Classifier, optimizer: nnx.Optimizer[Classifier], batch: Batch) -> jax.Array:
    def mean_loss(model: Classifier) -> jax.Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(model(batch["audio"]), batch["label"])
        return jnp.sum(losses * batch["valid"]) / jnp.sum(batch["valid"])

    loss, gradients = nnx.value_and_grad(mean_loss)(model)
    optimizer.update(model, gradients)
    return loss


@nnx.jit
def count_correct(model: Classifier, batch: Batch) -> jax.Array:
    return jnp.sum((model(batch["audio"]).argmax(axis=1) == batch["label"]) & batch["valid"])


def main() -> None:
    train, test = make_loaders(__doc__)
    model = Classifier(train.fields["label"].num_classes, nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adamw(optax.cosine_decay_schedule(2e-3, len(train))), wrt=nnx.Param)
    for step, batch in enumerate(JaxLoader(train), start=1):
        loss = train_step(model, optimizer, batch)
        if step % train.steps_per_epoch == 0:
            print(f"epoch {step // train.steps_per_epoch}: loss {loss:.3f}")
    correct = sum(int(count_correct(model, batch)) for batch in JaxLoader(test))
    print(f"test accuracy: {correct / len(test.corpus):.1%}")


if __name__ == "__main__":
    main()
