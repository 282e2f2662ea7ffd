"""Settings for buckets. They come from the environment, so that they reach commands and worker processes alike."""

import math
import os
from typing import NamedTuple

from grainspeech.base.errors import GrainspeechError


class CloudSettings(NamedTuple):
    gs_endpoint: str | None
    s3_endpoint: str | None
    anonymous: bool
    timeout: float
    retry_seconds: float
    requests: int
    cache_bytes: int


def read_number(name: str, default: float, least: float) -> float:
    text = os.environ.get(f"GRAINSPEECH_{name}") or default
    try:
        if least <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise GrainspeechError(f"GRAINSPEECH_{name} is {text!r}; it should be a number, at least {least:g}.")


def read_settings() -> CloudSettings:
    endpoints = (
        os.environ.get("GRAINSPEECH_GS_ENDPOINT") or os.environ.get("STORAGE_EMULATOR_HOST"),
        os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
    )
    gs_endpoint, s3_endpoint = (url and (url if "://" in url else f"http://{url}").rstrip("/") for url in endpoints)
    return CloudSettings(
        gs_endpoint,
        s3_endpoint,
        os.environ.get("GRAINSPEECH_ANONYMOUS", "0").lower() not in ("", "0", "false", "no"),
        read_number("TIMEOUT", 30, 0.01),
        read_number("RETRY_SECONDS", 120, 0),
        int(read_number("REQUESTS", 256, 1)),
        int(read_number("CACHE_GB", 0, 0) * 1e9),
    )
