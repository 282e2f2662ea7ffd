"""Hashes every byte that one copy of grainspeech gives for the pinned programs or for the oracle's matrix.

`side_by_side.py` runs this once for each copy, with that copy first on the path:

    python -m released.digests SUITE WORK_FOLDER RESULT_FILE

The suites are `programs`, `matrix` and `stored`. The last writes the matrix's corpora, and hashes their files.
"""

import contextlib
import itertools
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import xxhash

import grainspeech as gs
from oracle import sources, test_matrix
from released import programs, programs_0_2, record

RELEASED = Path(__file__).parent
STEPS = 12


def leaves(value, path=""):
    """Each array or list of a batch, under its key."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}/{key}")
    elif isinstance(value, tuple):
        yield from leaves(dict(enumerate(value)), path)
    else:
        yield path.lstrip("/"), value


def digests_of(batches):
    """A hash for each key, over all the batches. It covers types and shapes too."""
    digests = {}
    for batch in batches:
        for key, value in leaves(batch):
            digest = digests.setdefault(key, xxhash.xxh3_64())
            if isinstance(value, list):
                digest.update(json.dumps(value).encode())
            else:
                array = np.asarray(value)
                digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return {key: digest.hexdigest() for key, digest in digests.items()}


def of_programs(work):
    for folder, listed in {"v1_programs": programs.PROGRAMS, "v2_programs": programs_0_2.PROGRAMS}.items():
        with contextlib.chdir(RELEASED / folder):
            for name, program in listed.items():
                batches, _ = record.endless(program())
                yield f"{folder}: {name}", digests_of(itertools.islice(batches, STEPS))


def of_combination(corpus, batching, fields):
    listed, _ = test_matrix.FIELDS[fields]
    if listed is None:
        corpus, listed = test_matrix.with_partner(corpus)
    try:
        loader = gs.Loader(corpus, test_matrix.BATCHINGS[batching], listed, threads=0, seed=3)
    except gs.GrainspeechError:
        return {"refused": "yes"}
    return digests_of(loader)


def of_matrix(work):
    with contextlib.chdir(work):
        for view, make in test_matrix.VIEWS.items():
            for number, (corpus, _) in enumerate(make()):
                for batching, fields in itertools.product(test_matrix.BATCHINGS, test_matrix.FIELDS):
                    yield f"{view} {number} | {batching} | {fields}", of_combination(corpus, batching, fields)


def of_stored(work):
    test_matrix.write_folders(work)
    for name in sources.FOLDERS:
        files = sorted((work / name).iterdir())
        yield f"corpus {name}", {file.name: xxhash.xxh3_64_hexdigest(file.read_bytes()) for file in files}


SUITES = {"programs": of_programs, "matrix": of_matrix, "stored": of_stored}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    suite, work, result = sys.argv[1:]
    found = {"package": gs.__file__, "digests": dict(SUITES[suite](Path(work)))}
    Path(result).write_text(json.dumps(found))
