"""Runs every code block of the manual, page by page, each in a folder of its own."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from speech_models import save_tiny_namesakes, save_tokenizers
from tts_inputs import tiny_wav2vec2, write_utterance

from helpers import ROOT, run_python, tone, write, write_wav

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Installing is resolved offline without changing this environment, and the tests are only collected.
STAND_INS = f"""
pip() {{ (cd "{ROOT}" && python -m pip "$@" --dry-run --no-deps --no-index --no-build-isolation --quiet); }}
pytest() {{ (cd "{ROOT}" && python -m pytest --collect-only --quiet tests/test_keyed.py); }}
"""
if not os.environ.get("GRAINSPEECH_SLOW"):  # .ci/run does both for real
    STAND_INS = "pip() { :; }; pytest() { :; }\n"


LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def check_printed_output(code, page, names):
    """Runs a block of `>>>` lines among the page's other names, and compares what each prints."""
    session = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), 0)
    session.globs = names
    report = []
    failed, tried = doctest.DocTestRunner(optionflags=LENIENT).run(session, out=report.append, clear_globs=False)
    assert tried and not failed, "".join(report)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_runs(page, here, monkeypatch):
    if page.name == "README.md":  # which speaks of the reader's own manifest
        run_python(ROOT / "examples/sample_data.py")
    for take in range(8):
        write_wav(f"fsdd/recordings/{take % 2}_synth_{take}.wav", tone(3000, hertz=300 + take % 2 * 900))
    if page.name == "tts.md":
        tiny_wav2vec2("wav2vec2-folder")
        for number in range(3):
            write_utterance(f"clips/{number}.wav", number, 60, dur_seconds=[0.3] * 4, missing=["mel"])
        write("filelist.txt", "".join(f"clips/{number}.wav|0|sil m a1 .\n" for number in range(3)))
    if page.name == "targets.md":
        save_tokenizers(here)
    if page.name in ("whisper.md", "speech-llms.md"):  # no model is downloaded
        save_tiny_namesakes(here)
        monkeypatch.syspath_prepend(here)  # as for a script in the clone's root, which imports from `examples`
    for folder in ("converters", "examples"):
        (here / folder).symlink_to(ROOT / folder)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    names = {}
    printed = None
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "python":
            # Not the page's path: Grain would then parse the Markdown to find a function's source.
            exec(compile(code, f"<{page.name}>", "exec"), names)
        elif language == "pycon":
            if page.name != "reference.md":  # which has the docstrings' examples, and test_docstrings.py runs those
                check_printed_output(code, page, names)
        elif language == "text":  # a picture, or what the command before it prints
            assert printed is None or doctest.OutputChecker().check_output(code, printed, LENIENT), printed
        elif language == "yaml":
            write("config.yaml", code)  # the blocks after it load this
        else:
            assert language == "bash"
            done = subprocess.run(["bash", "-ec", STAND_INS + code], env=environment, capture_output=True, text=True)
            assert done.returncode == 0, code + done.stdout + done.stderr
        printed = done.stdout if language == "bash" else None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
