"""The versions of transformers and accelerate that the trainers work with. They override private methods."""

import importlib
import re
import warnings

from grainspeech.base.errors import GrainspeechError

_OLDEST = {"transformers": (5, 27), "accelerate": (1, 16)}
_NEWEST_TRANSFORMERS = (5, 27)  # that was tested
_CURE = 'In a clone of grainspeech, run: pip install ".[hf]"'


def check_versions() -> None:
    """Refuses a version that is too old, and warns of one that is newer than any that was tested."""
    for name, oldest in _OLDEST.items():
        version = importlib.import_module(name).__version__
        found = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
        if found < oldest:
            raise GrainspeechError(
                f"grainspeech.hf needs {name} {_written(oldest)} or later, and this is {version}. {_CURE}"
            )
        if name == "transformers" and found > _NEWEST_TRANSFORMERS:
            warnings.warn(
                f"grainspeech.hf was tested up to transformers {_written(_NEWEST_TRANSFORMERS)}, and this is "
                f"{version}. {_CURE}",
                stacklevel=1,
            )


def _written(version: tuple[int, int]) -> str:
    return ".".join(map(str, version))
