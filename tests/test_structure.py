"""The layers of docs/architecture.md, and the benchmarks' contenders."""

import ast
import contextlib
import re

import pytest

import grainspeech as gs
from docs import make_reference
from helpers import ROOT, run_python

LAYERS = [
    {"base"},
    {"remote", "native", "supervisions"},
    {"store", "audio", "features"},
    {"clock"},
    {"corpus", "batching", "formats"},
    {"fields", "transforms"},
    {"loading", "conversion"},
    {"loader", "config", "tools"},
    {"compat", "samplers", "targets", "tts", "cli", "demo", "adapters", "jax", "torch", "hf", "__init__", "__main__"}
    | {"labelling"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
# Where a user asks for another toolkit by name: from_nemo, and the formats and sidecars of Mega-TTS.
DOORS_TO_COMPAT = {"loader.py", "formats/registry.py", "formats/detect.py", "conversion/arrays.py"}
# `Corpus.write` is a conversion, which it imports when it is called.
DOORS_UP = {("corpus/corpus.py", "conversion")}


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
            if (str(name), part) in DOORS_UP:
                continue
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


ON_PUBLIC_NAMES = [
    *(f"compat/megatts/{module}.py" for module in ("durations", "phonemes", "reference")),
    *(f"targets/{path.name}" for path in sorted((ROOT / "grainspeech/targets").glob("*.py"))),
]


@pytest.mark.parametrize("file", ON_PUBLIC_NAMES)
def test_the_targets_and_the_tts_fields_use_only_public_names(file):
    tree, own = ast.parse((ROOT / "grainspeech" / file).read_text()), f"grainspeech/{file}".rpartition("/")[0]
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert all(name.startswith(own.replace("/", ".")) for name in imported if name.startswith("grainspeech"))
    owners = {"examples": gs.Examples, "rows": gs.Rows, "self._array": gs.StoredArray}
    public = {name: make_reference.members(owner) for name, owner in owners.items()}
    public |= {"gs": [*gs.__all__, "transforms"], "gs.transforms": gs.transforms.__all__}
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Attribute)):
        assert node.attr in public.get(ast.unparse(node.value), [node.attr])
        assert not re.fullmatch("_[^_].*", node.attr) or ast.unparse(node.value) in ("self", "super()")


def test_the_transforms_of_a_channel_use_only_what_a_user_s_can():
    tree = ast.parse((ROOT / "grainspeech/transforms/channel.py").read_text())
    imports = [ast.unparse(node) for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "grainspeech" in line] == [
        "from grainspeech.transforms.base import Range, Transform"
    ]
    methods = {
        item.name
        for node in tree.body
        if isinstance(node, ast.ClassDef)
        for item in node.body
        if isinstance(item, ast.FunctionDef)
    }
    assert methods == set(make_reference.METHODS[gs.transforms.Transform])


def test_the_loading_benchmark_s_contenders_each_deliver_the_audio_that_they_count(tmp_path):
    from benchmarks import data, loading

    files = data.write_files(tmp_path / "files", 12, hours=0)
    loading.prepare(files, "pcm")
    whole = sum(files.samples) / data.RATE
    for contender in loading.CONTENDERS:
        with contextlib.closing(contender.batches(files, **contender.settings[0])) as batches:
            seconds = next(batches)
        assert 8 <= seconds < whole, contender.name
