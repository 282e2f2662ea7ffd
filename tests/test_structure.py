"""The layers of docs/architecture.md, and the benchmarks' contenders."""

import ast
import contextlib

from helpers import ROOT

LAYERS = [
    {"errors", "options", "keyed", "units", "bitmap"},
    {"remote"},
    {"store", "audio", "features"},
    {"corpus", "batching", "formats", "samplers"},
    {"fields", "transforms"},
    {"loading", "conversion"},
    {"loader", "config", "nemo", "reports", "upkeep", "styles", "tts"},
    {"cli", "demo", "jax", "torch", "__init__", "__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def test_imports_never_point_up():
    for path in (ROOT / "grainspeech").rglob("*.py"):
        own = path.relative_to(ROOT / "grainspeech").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("grainspeech."):
                assert HEIGHTS[node.module.split(".")[1]] <= HEIGHTS[own], f"{path} imports {node.module}"


def test_the_loading_benchmark_s_contenders_each_deliver_the_audio_that_they_count(tmp_path):
    from benchmarks import data, loading

    files = data.write_files(tmp_path / "files", 12, hours=0)
    loading.prepare(files, "pcm")
    whole = sum(files.samples) / data.RATE
    for contender in loading.CONTENDERS:
        with contextlib.closing(contender.batches(files, **contender.settings[0])) as batches:
            seconds = next(batches)
        assert 8 <= seconds < whole, contender.name
