"""A private Ray instance that listens on loopback and contacts no other host."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


@contextmanager
def start_local_ray(*options, timeout_seconds=900):
    """Yield the address. Enter this before Ray is imported, because Ray reads its environment at import."""
    assert "ray" not in sys.modules
    # A short path, because it contains Unix sockets.
    with tempfile.TemporaryDirectory(prefix="ray") as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray queries cloud metadata services, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Otherwise it sends a report that statistics are disabled.
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "nowhere")
        # On any system, this stops Ray from replacing 127.0.0.1 with an external interface's address.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        port = find_free_port()
        command = [sys.executable, "-um", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
        command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"]
        command += ["--num-cpus=2", "--num-gpus=0", '--resources={"TPU": 0}', "--object-store-memory=200000000"]
        command += [f"--ray-client-server-port={find_free_port()}", *options]
        # SIGALRM terminates Ray even if this process crashes.
        process_options = {"start_new_session": True, "preexec_fn": lambda: signal.alarm(timeout_seconds)}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **process_options) as head:
            try:
                assert any("block forever" in line for line in head.stdout), "Ray did not start"
                yield f"127.0.0.1:{port}"
            finally:
                head.terminate()
                with suppress(subprocess.TimeoutExpired):
                    head.wait(20)
                with suppress(ProcessLookupError):
                    os.killpg(head.pid, signal.SIGKILL)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
