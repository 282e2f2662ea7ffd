"""Stores codec tokens for a corpus, and trains a small language model on them. Training reads no audio.

The codec here is a stand-in that quantises the level of four bands. A real one would return the same two arrays.
"""

import argparse

import torch

import grainspeech as gs
from grainspeech.torch import TorchLoader

RATE = 16000
FRAME_RATE = 50
HOP = RATE // FRAME_RATE
CODEBOOKS = 4
CODES = 32  # in each codebook


def encode(batch: dict) -> dict:
    """Padded tokens, (rows, frames, codebooks), and each row's number of frames."""
    audio = torch.nn.functional.pad(batch["audio"], (0, -batch["audio"].shape[1] % HOP))
    power = torch.fft.rfft(audio.unflatten(1, (-1, HOP)))[..., 1:].abs().square()
    decibels = 10 * power.unflatten(2, (CODEBOOKS, -1)).mean(dim=3).clamp(min=1e-9).log10()
    codes = ((decibels + 60) / 3).clamp(0, CODES - 1).to(torch.int16)
    return {"codes": codes, "codes_lengths": (batch["audio_lengths"] + HOP - 1) // HOP}


class Model(torch.nn.Module):
    """Predicts each step's tokens from those of the steps before."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(CODES + 1, width // CODEBOOKS)
        self.recurrence = torch.nn.GRU(width, width, batch_first=True)
        self.head = torch.nn.Linear(width, CODEBOOKS * (CODES + 1))

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        states, _ = self.recurrence(self.embedding(codes).flatten(2))
        return self.head(states).unflatten(2, (CODEBOOKS, CODES + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("layer", help="the folder for the tokens")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    # The data.
    corpus = gs.Corpus(options.corpus)
    audio = gs.Audio(sample_rate=RATE, channels=1)
    rates = {"codes": FRAME_RATE}
    coded = gs.annotate(
        corpus, encode, gs.Buckets(200), [audio], output=options.layer, frame_rates=rates, device=device
    )
    loader = gs.Loader(coded.crop(4), gs.Buckets(frames=4000, shapes=2), [gs.targets.Codes("codes", empty_id=CODES)])
    batches = TorchLoader(loader, device=device)

    torch.manual_seed(0)
    model = Model().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(options.epochs):
        losses = []
        for batch in batches:
            codes = batch["codes"].long()
            counts = (batch["codes_mask"] & batch["valid"][:, None, None])[:, 1:]
            loss = torch.nn.functional.cross_entropy(model(codes[:, :-1])[counts], codes[:, 1:][counts])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")


if __name__ == "__main__":
    main()
