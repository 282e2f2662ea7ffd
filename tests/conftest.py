import os
import sys
import tarfile
import zlib
from pathlib import Path

import hypothesis
import pytest

import grainspeech as gs
from grainspeech.fields.labels import vocabularies
from helpers import is_slow, make_clips

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
# No cloud client may leave this machine, for data or for credentials. Tests of buckets set their own endpoints.
NOWHERE = "127.0.0.1:9"
os.environ.update(dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), NOWHERE))
os.environ.update(
    dict.fromkeys(("GRAINSPEECH_GS_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_METADATA_ENDPOINT"), f"http://{NOWHERE}")
)
os.environ.update(GRAINSPEECH_ANONYMOUS="1", AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

LARGE_GRIDS = ("test_matrix.py", "test_words.py", "test_fuzz.py", "test_golden_nemo_log_mel.py")
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    """JAX stays on the CPU, with no search for accelerators, unless only the GPU's tests are asked for."""
    if all("test_gpu.py" in argument for argument in config.args):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX would leave torch no memory
    else:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
        if "jax" in sys.modules:  # which read the variable when it was imported
            sys.modules["jax"].config.update("jax_platforms", os.environ["JAX_PLATFORMS"])


def pytest_collection_modifyitems(items):
    """Of the large grids of cases, a quick run takes a fixed third."""
    for item in items:
        is_in_a_grid = item.path.name in LARGE_GRIDS and hasattr(item, "callspec")
        if is_in_a_grid and zlib.crc32(item.name.encode()) % 3:
            item.add_marker(is_slow)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))  # models stay where they are
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_vocabularies():
    """A vocabulary is compared with the others of its process, and each test stands for a process."""
    vocabularies.NUMBERINGS.clear()


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real recordings in ../shared/data are absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def real_data(shared_data, tmp_path_factory):
    """Unpacks one archive of real data, once, and gives its top folder."""
    root = tmp_path_factory.mktemp("real")

    def unpack(name):
        if not (root / name).exists():
            with tarfile.open(shared_data / f"{name}.tar.gz") as archive:
                archive.extractall(root, filter="data")
        return root / name

    return unpack


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Sixty clips of 0.05 to 6 s, so that some span several blocks, converted once. Read-only."""
    made = make_clips(tmp_path_factory.mktemp("clips"), count=60, longest=6)
    gs.convert(made.manifest, made.corpus)
    return made


@pytest.fixture
def corpus(clips):
    return gs.Corpus(clips.corpus)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
