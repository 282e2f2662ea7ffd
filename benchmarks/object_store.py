"""A stand-in for cloud storage that takes little CPU: nginx on loopback, which waits before each answer."""

import contextlib
import getpass
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tests.emulators import free_port

ECHO_MODULE = Path("/usr/lib/nginx/modules/ngx_http_echo_module.so")
CONFIG = """
load_module {module};
daemon off;
user {user};
pid {home}/nginx.pid;
error_log {home}/errors.log;
events {{ worker_connections 8192; }}
http {{
    log_format answers '$body_bytes_sent $request_uri $http_range';
    access_log {home}/answers.log answers;
    keepalive_requests 10000000;
    sendfile on;
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        location /stored/ {{ internal; alias {buckets}/; }}
        location / {{ echo_sleep {delay}; echo_exec /stored$uri; }}
    }}
}}
"""


def why_it_cannot_run() -> str | None:
    if not (shutil.which("nginx") and ECHO_MODULE.exists()):
        return "it needs Debian's nginx-light and libnginx-mod-http-echo"
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        return "no client may reach a real cloud, so start it under: unshare -rn sh -c 'ip link set lo up; ...'"
    return None


class ObjectStore:
    def __init__(self, url: str, log: Path) -> None:
        self.url = url
        self._log = log

    def take_answers(self) -> list[tuple[int, str, str]]:
        """The size, path and range of each answer since the last call."""
        time.sleep(0.2)  # for those that are still on their way
        lines = [line.split() for line in self._log.read_text().splitlines()]
        self._log.write_text("")
        return [(int(size), path, wanted) for size, path, wanted in lines]


@contextlib.contextmanager
def serve(buckets: Path, delay: float = 0.03) -> Iterator[ObjectStore]:
    """Each folder in `buckets` is a bucket, which can be read but not listed."""
    home = buckets.with_name("nginx")
    home.mkdir(exist_ok=True)
    port = free_port()
    settings = {"module": ECHO_MODULE, "user": getpass.getuser(), "home": home, "buckets": buckets}
    (home / "nginx.conf").write_text(CONFIG.format(port=port, delay=delay, **settings))
    with subprocess.Popen(["nginx", "-c", home / "nginx.conf"]) as server:
        try:
            for _ in range(100):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield ObjectStore(f"http://127.0.0.1:{port}", home / "answers.log")
        finally:
            server.terminate()
