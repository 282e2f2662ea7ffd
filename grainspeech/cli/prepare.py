"""`grainspeech prepare`."""

from typing import Any

import click

from grainspeech.base.units import format_count
from grainspeech.cli.output import json_option, show, work_options


@click.command()
@click.argument("corpus")
@click.option(
    "--only", multiple=True, type=click.Choice(["mel", "pitch", "w2v"]), help="Compute just this. Repeatable."
)
@click.option("--wav2vec2", metavar="MODEL", help="A Hugging Face name or a folder; facebook/mms-300m by default.")
@click.option("--layer", type=click.IntRange(0), metavar="N", help="Its hidden state to keep; 7 by default.")
@click.option("--device", help="For the model. By default a GPU, if there is one.")
@work_options
@json_option
def prepare(corpus: str, only: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Compute the mel, pitch and wav2vec2 arrays that a TTS corpus lacks. The same command continues."""
    from grainspeech import tts

    given: dict[str, Any] = {
        key: value for key, value in (options | {"arrays": only or None}).items() if value is not None
    }
    counts = tts.prepare(corpus, **given)
    show(
        counts,
        as_json,
        lambda _: (
            f"{name}: computed for {format_count(count, 'example')}; what was stored stays"
            for name, count in counts.items()
        ),
    )
