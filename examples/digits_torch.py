"""Trains a spoken-digit classifier on FSDD with plain PyTorch, on the tuples that NeMo's datasets give."""

import torch
from digits import make_loaders
from torch import nn

from grainspeech.torch import TorchLoader

FRAME, HOP, WIDTH = 256, 128, 96


class Classifier(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        sizes = (FRAME // 2 + 1, WIDTH, WIDTH)
        self.layers = nn.ModuleList(
            nn.Conv1d(size, WIDTH, 5, padding="same", dilation=2**i) for i, size in enumerate(sizes)
        )
        self.output = nn.Linear(WIDTH, classes)

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        audio = audio / (audio.abs().amax(dim=1, keepdim=True) + 1e-6)
        window = torch.hann_window(FRAME, device=audio.device)
        hidden = torch.log(torch.stft(audio, FRAME, HOP, window=window, return_complex=True).abs() + 0.01) / 3 + 1
        for layer in self.layers:
            hidden = layer(hidden).relu()
        return self.output(hidden.amax(dim=2))


def main() -> None:
    train, test = make_loaders(__doc__)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = Classifier(train.fields["label"].num_classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(train))
    batches = TorchLoader(train, device, style="nemo")
    for epoch in range(len(train) // train.steps_per_epoch):
        for audio, _, labels, _ in batches:
            loss = nn.functional.cross_entropy(model(audio), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    with torch.no_grad():
        held_out = TorchLoader(test, device, style="nemo")
        correct = sum(int((model(audio).argmax(dim=1) == labels).sum()) for audio, _, labels, _ in held_out)
    print(f"test accuracy: {correct / len(test.corpus):.1%}")


if __name__ == "__main__":
    main()
