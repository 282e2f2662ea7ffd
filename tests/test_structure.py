"""The layers of docs/architecture.md, and the benchmarks' contenders."""

import ast
import contextlib

import pytest

from helpers import ROOT

LAYERS = [
    {"errors", "options", "keyed", "units", "bitmap", "fingerprints"},
    {"remote"},
    {"store", "audio", "features"},
    {"corpus", "batching", "formats", "samplers"},
    {"fields", "transforms"},
    {"loading", "conversion"},
    {"loader", "config", "nemo", "reports", "upkeep", "styles", "tts"},
    {"cli", "demo", "jax", "torch", "__init__", "__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported_parts(source):
    """The top-level parts of the package that some code imports, in any of Python's spellings."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, part, *_ in (f"{module}.__init__".split(".") for module in modules):
            if package == "grainspeech":
                yield part if part in HEIGHTS else "__init__"


@pytest.mark.parametrize(
    ("source", "part"),
    [
        ("from grainspeech import tts", "tts"),
        ("from grainspeech import Loader", "__init__"),
        ("import grainspeech as gs", "__init__"),
        ("import grainspeech.cli.plan", "cli"),
        ("def f():\n    from grainspeech.loader import Loader", "loader"),
    ],
)
def test_every_spelling_of_an_import_is_seen(source, part):
    assert list(imported_parts(source)) == [part]


def test_imports_never_point_up():
    for path in (ROOT / "grainspeech").rglob("*.py"):
        layer = path.relative_to(ROOT / "grainspeech").parts[0].removesuffix(".py")
        for part in imported_parts(path.read_text()):
            assert HEIGHTS[part] <= HEIGHTS[layer], f"{path} imports {part}"


def test_the_loading_benchmark_s_contenders_each_deliver_the_audio_that_they_count(tmp_path):
    from benchmarks import data, loading

    files = data.write_files(tmp_path / "files", 12, hours=0)
    loading.prepare(files, "pcm")
    whole = sum(files.samples) / data.RATE
    for contender in loading.CONTENDERS:
        with contextlib.closing(contender.batches(files, **contender.settings[0])) as batches:
            seconds = next(batches)
        assert 8 <= seconds < whole, contender.name
