"""Trains a small CTC model on a corpus with a `text` column. Features and SpecAugment run in the jitted step."""

import argparse

import flax.linen as nn
import jax
import numpy as np
import optax

import grainspeech as gs
from grainspeech.features import Fbank, Normalize, SpecAugment
from grainspeech.jax import JaxLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seconds", type=float, default=30, help="of audio in a batch")
options = parser.parse_args()

fields = [gs.Audio(sample_rate=16000, channels=1), gs.Tokens("text"), gs.Seeds()]
loader = gs.Loader(gs.Corpus(options.corpus), gs.Buckets(options.seconds, shapes=3), fields, epochs=options.epochs)
fbank, augment, optimizer = Fbank(num_filters=40), SpecAugment(features_mask_size=6), optax.adam(3e-3)


class Model(nn.Module):
    @nn.compact
    def __call__(self, features):
        hidden = nn.relu(nn.Conv(96, (5,), strides=2, padding=2)(features))
        for dilation in (1, 2, 4):
            hidden = nn.LayerNorm()(hidden + nn.relu(nn.Conv(96, (3,), kernel_dilation=dilation)(hidden)))
        return nn.Dense(loader.fields["text"].vocabulary_size)(hidden)  # id 0 is the blank


def is_padding(values, lengths):
    return (np.arange(values.shape[1]) >= lengths[:, None]).astype(np.float32)


def loss_of(parameters, batch):
    features, frames = augment(*Normalize()(*fbank(batch["audio"], batch["audio_lengths"])), batch["seeds"])
    logits, text = Model().apply(parameters, features), batch["text"]
    losses = optax.ctc_loss(
        logits, is_padding(logits, (frames + 1) // 2), text, is_padding(text, batch["text_lengths"])
    )
    return (losses * batch["valid"]).sum() / batch["valid"].sum()


compilations = []


@jax.jit
def train_step(parameters, state, batch):
    compilations.append(batch["audio"].shape)  # runs only while JAX traces
    loss, gradients = jax.value_and_grad(loss_of)(parameters, batch)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(parameters, updates), state, loss


batches = JaxLoader(loader)
parameters = Model().init(jax.random.key(0), np.zeros((1, 8, 40), np.float32))
# Placed as the step returns them, or it would compile once more for the second call.
parameters, state = jax.device_put((parameters, optimizer.init(parameters)), batches.replicated)
losses = []
for step, batch in enumerate(batches, 1):
    parameters, state, loss = train_step(parameters, state, batch)
    losses.append(loss)
    if step % loader.steps_per_epoch == 0:
        print(f"epoch {step // loader.steps_per_epoch}: loss {np.mean(losses[-loader.steps_per_epoch :]):.3f}")
print(f"{len(compilations)} compilations for {len(loader.specs())} shapes")
