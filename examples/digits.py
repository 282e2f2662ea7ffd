"""What the two digit classifiers share: their loaders, from configs/keyword_spotting.yaml."""

import argparse
from pathlib import Path

import grainspeech as gs

CONFIG = Path(__file__).parents[1] / "configs" / "keyword_spotting.yaml"


def make_loaders(about: str | None) -> tuple[gs.Loader, gs.Loader]:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("corpora", type=Path, help="the folder that converters/fsdd.py wrote")
    parser.add_argument("--epochs", type=int, help="in place of the config's")
    options = parser.parse_args()
    overrides = {"epochs": options.epochs} if options.epochs else {}
    train = gs.Loader.from_config(CONFIG, corpus=options.corpora / "train", **overrides)
    # No augmentation, and the training set's class ids.
    fields = [gs.Audio(sample_rate=8000, seconds=1), gs.Label("label", vocabulary=train.fields["label"].vocabulary)]
    return train, gs.Loader(gs.Corpus(options.corpora / "test"), gs.Fixed(64), fields, shuffle=False)
