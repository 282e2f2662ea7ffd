"""Compiles the native reader into the wheel. Without a C compiler, the package is built without it."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE, LIBRARY = "grainspeech/store/rows.c", "grainspeech/store/librows.so"


class NativeReader(BuildHookInterface):
    def initialize(self, version, build_data):
        library = Path(self.root, LIBRARY)
        partial = library.with_suffix(f".{os.getpid()}.so")  # a running process may have the old one mapped
        command = [*shlex.split(os.environ.get("CC", "cc")), "-O3", "-shared", "-fPIC", SOURCE, "-o", str(partial)]
        try:
            subprocess.run(command, cwd=self.root, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"grainspeech will read more slowly, since {SOURCE} did not compile: {error}")
            return
        partial.replace(library)
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["artifacts"].append(f"/{LIBRARY}")
