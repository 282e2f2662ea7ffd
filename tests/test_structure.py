"""The layers of docs/architecture.md, and the benchmarks' contenders."""

import ast
import contextlib

import pytest

import grainspeech as gs
from docs import make_reference
from helpers import ROOT, run_python

LAYERS = [
    {"errors", "options", "keyed", "units", "bitmap", "buffers", "fingerprints"},
    {"remote", "native"},
    {"store", "audio", "features"},
    {"corpus", "batching", "formats"},
    {"fields", "transforms"},
    {"loading", "conversion"},
    {"loader", "config", "reports", "upkeep"},
    {"compat", "samplers", "targets", "tts", "cli", "demo", "adapters", "jax", "torch", "hf", "__init__", "__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
# Where a user asks for another toolkit by name: from_nemo, and the formats and sidecars of Mega-TTS.
DOORS_TO_COMPAT = {"loader.py", "formats/registry.py", "formats/detect.py", "conversion/arrays.py"}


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
        name = path.relative_to(ROOT / "grainspeech")
        for part in imported_parts(path.read_text()):
            if part != "compat" or str(name) not in DOORS_TO_COMPAT:
                assert HEIGHTS[part] <= HEIGHTS[name.parts[0].removesuffix(".py")], f"{path} imports {part}"


EVERYDAY_USE = """
import sys, grainspeech as gs, grainspeech.jax, grainspeech.torch
[getattr(gs, name) for name in gs.__all__]
gs.convert(sys.argv[1], "corpus", workers=1)
loader = gs.Loader.from_config({"corpus": "corpus", "batching": {"fixed": {"size": 2}}, "fields": [{"label": {}}]})
next(iter(gs.torch.TorchLoader(loader))), next(iter(gs.jax.JaxLoader(loader)))
print([name for name in sys.modules if name.startswith("grainspeech.compat")])
"""


def test_the_core_imports_no_other_toolkit(here, clips):
    assert run_python("-c", EVERYDAY_USE, clips.manifest).strip() == "[]"


@pytest.mark.parametrize("module", ["durations", "phonemes", "reference"])
def test_the_tts_fields_use_only_public_names(module):
    tree = ast.parse((ROOT / f"grainspeech/compat/megatts/{module}.py").read_text())
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert all(name.startswith("grainspeech.compat.megatts") for name in imported if name.startswith("grainspeech"))
    public = {"gs": gs.__all__} | {
        name: make_reference.members(owner) for name, owner in {"examples": gs.Examples, "rows": gs.Rows}.items()
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in public:
            assert node.attr in public[node.value.id]


def test_the_loading_benchmark_s_contenders_each_deliver_the_audio_that_they_count(tmp_path):
    from benchmarks import data, loading

    files = data.write_files(tmp_path / "files", 12, hours=0)
    loading.prepare(files, "pcm")
    whole = sum(files.samples) / data.RATE
    for contender in loading.CONTENDERS:
        with contextlib.closing(contender.batches(files, **contender.settings[0])) as batches:
            seconds = next(batches)
        assert 8 <= seconds < whole, contender.name
