"""Compare `spikegate serve` with the library on the N-MNIST test recordings, over loopback. It needs Linux.

Usage: python -m benchmarks.serving_http BUNDLE MODEL.onnx nmnist.zip [--soak-requests 100000]
"""

import argparse
import itertools
import json
import re
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from spikegate import Events, Gateway, read_dataset
from spikegate.classifiers import OnnxClassifier
from spikegate.networks import OutgoingTensor, encode_message

CLIENT_COUNT = 16
LATENCY_ROUND_COUNT = 3
ROUND_COUNT, ROUND_REQUESTS = 7, 200
RELOAD_INTERVAL = 2500
TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class ServerProcess:
    """A running `spikegate serve`."""

    process: subprocess.Popen[bytes]
    port: int

    def connect(self) -> socket.socket:
        """Return a new connection."""
        connection = socket.create_connection(("127.0.0.1", self.port), TIMEOUT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return connection

    def read_metric(self, name: str, **labels: str) -> float:
        """Return the value of `spikegate_NAME`."""
        text = httpx.get(f"http://127.0.0.1:{self.port}/metrics", trust_env=False, timeout=TIMEOUT_SECONDS).text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return next(sample.value for sample in samples if (sample.name, sample.labels) == (f"spikegate_{name}", labels))

    def get_cpu_seconds(self) -> float:
        """Return the CPU time of all its threads."""
        # Linux encodes the clock of another process in this way, as clock_getcpuclockid does.
        return time.clock_gettime((~self.process.pid << 3) | 2)


@contextmanager
def start_server(bundle_path: Path, model_path: Path) -> Iterator[ServerProcess]:
    """Yield a server with the default settings. It stops after the block, and in any case after an hour."""
    command = [sys.executable, "-m", "spikegate", "serve", bundle_path, "--model", model_path, "--name=m", "--port=0"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stderr=log, preexec_fn=lambda: signal.alarm(3600)) as process,
    ):
        try:
            while not (match := re.search(r'"url": "http://127.0.0.1:(\d+)"', text := Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit(text)
                time.sleep(0.1)
            yield ServerProcess(process, int(match[1]))
        finally:
            process.terminate()


def encode_request(recording: Events, is_binary: bool = True) -> bytes:
    """Return a whole HTTP request for all outputs. Clients send it as is, so that their own cost stays small."""
    table = np.column_stack(recording.columns)
    window = {"duration": recording.duration} | ({} if recording.start_inferred else {"start": recording.start})
    fields = {"parameters": window}
    body, headers = encode_message(fields, "inputs", [OutgoingTensor("events", "INT64", table.shape, table, is_binary)])
    headers |= {"host": "localhost", "content-length": str(len(body))}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST /v2/models/m/infer HTTP/1.1\r\n{head}\r\n".encode() + body


def read_response(connection: socket.socket) -> tuple[int, bytes]:
    """Return the status and the body of the next response."""
    data = b""
    while chunk := connection.recv(65536):
        data += chunk
        head, separator, body = data.partition(b"\r\n\r\n")
        if separator and len(body) >= int(head.partition(b"content-length: ")[2].partition(b"\r")[0]):
            return int(head[9:12]), body
    raise ConnectionError("the server closed the connection")


def send_load(connections: Sequence[socket.socket], requests: Sequence[bytes], request_count: int) -> Counter[int]:
    """Keep one request in progress on each connection, and return the number of responses by status."""
    remaining, statuses = itertools.islice(itertools.cycle(requests), request_count), Counter[int]()
    with selectors.DefaultSelector() as selector:
        for connection, request in zip(connections, remaining, strict=False):
            selector.register(connection, selectors.EVENT_READ, connection)
            connection.sendall(request)
        while statuses.total() < request_count:
            if not (ready := selector.select(TIMEOUT_SECONDS)):
                raise TimeoutError(f"no response within {TIMEOUT_SECONDS} s")
            for key, _ in ready:
                statuses[read_response(key.data)[0]] += 1
                key.data.sendall(next(remaining, b""))
    return statuses


def compare_latency(gateway: Gateway, server: ServerProcess, recordings: Sequence[Events]) -> None:
    """Print the time of one call and of one round trip. They alternate, so that other load affects both alike.

    The CPU time of a round trip is the sum of the server's and the client's. It excludes waiting for a core.
    """
    timings: dict[str, list[tuple[float, float]]] = {"library": [], "binary tensor": [], "JSON tensor": []}
    requests = [(encode_request(recording), encode_request(recording, False)) for recording in recordings]

    @contextmanager
    def record_time(name: str) -> Iterator[None]:
        cpu_start, wall_start = server.get_cpu_seconds() + time.process_time(), time.perf_counter()
        yield
        timings[name].append(
            (time.perf_counter() - wall_start, time.process_time() + server.get_cpu_seconds() - cpu_start)
        )

    with server.connect() as connection:
        for recording, pair in list(zip(recordings, requests, strict=True)) * LATENCY_ROUND_COUNT:
            with record_time("library"):
                label = gateway(recording).label
            for name, request in zip(("binary tensor", "JSON tensor"), pair, strict=True):
                with record_time(name):
                    connection.sendall(request)
                    body = read_response(connection)[1]
                assert json.loads(body)["outputs"][0]["data"] == [-1 if label is None else label]
    medians = {name: 1000 * np.median(values, axis=0) for name, values in timings.items()}
    for name, (wall, cpu) in medians.items():
        added_wall, added_cpu = medians[name] - medians["library"]
        print(f"median latency, {name}: {wall:.2f} ms ({added_wall:+.2f}), CPU {cpu:.2f} ms ({added_cpu:+.2f})")


def compare_throughput(gateway: Gateway, server: ServerProcess, recordings: Sequence[Events]) -> None:
    """Print inputs per second of wall time and of CPU time, as medians of alternating rounds."""
    requests, batch = (
        list(map(encode_request, recordings)),
        list(itertools.islice(itertools.cycle(recordings), ROUND_REQUESTS)),
    )
    with ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(CLIENT_COUNT)]
        pool = stack.enter_context(ThreadPoolExecutor(CLIENT_COUNT))

        def load_server() -> None:
            assert send_load(connections, requests, ROUND_REQUESTS) == {200: ROUND_REQUESTS}

        workloads: dict[str, tuple[Callable[[], object], Callable[[], float]]] = {
            "library, 1 thread": (lambda: list(map(gateway, batch)), time.process_time),
            f"library, {CLIENT_COUNT} threads": (lambda: list(pool.map(gateway, batch)), time.process_time),
            f"server, {CLIENT_COUNT} clients": (load_server, server.get_cpu_seconds),
        }
        rates: dict[str, list[tuple[float, float]]] = {name: [] for name in workloads}
        for name, (run_workload, get_cpu_seconds) in list(workloads.items()) * ROUND_COUNT:
            cpu_start, wall_start = get_cpu_seconds(), time.perf_counter()
            run_workload()
            wall_seconds = time.perf_counter() - wall_start
            rates[name].append((ROUND_REQUESTS / wall_seconds, ROUND_REQUESTS / (get_cpu_seconds() - cpu_start)))
    medians = {name: np.median(values, axis=0) for name, values in rates.items()}
    *library_rates, server_rates = medians.values()
    for name, (wall_rate, cpu_rate) in medians.items():
        print(f"throughput, {name}: {wall_rate:,.0f} per second, {cpu_rate:,.0f} per CPU second")
    for name, (wall_ratio, cpu_ratio) in zip(medians, server_rates / library_rates, strict=False):
        print(f"server / {name}: {wall_ratio:.0%} by wall time, {cpu_ratio:.0%} by CPU time")


def run_soak_test(server: ServerProcess, recordings: Sequence[Events], request_count: int) -> None:
    """Print the statuses and the server's memory over `request_count` requests, with reloads among them."""
    requests, statuses, megabytes = list(map(encode_request, recordings)), Counter[int](), []
    with ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(CLIENT_COUNT)]
        while remaining_count := request_count - statuses.total():
            server.process.send_signal(signal.SIGHUP)
            statuses += send_load(connections, requests, min(RELOAD_INTERVAL, remaining_count))
            megabytes.append(round(server.read_metric("process_resident_memory_bytes") / 1e6))
    print(f"responses by status: {dict(statuses)}; counted inputs: {server.read_metric('inputs_total'):,.0f}")
    print(f"reloads: {server.read_metric('reloads_total', result='success'):.0f}")
    print(f"resident MB after each {RELOAD_INTERVAL:,} requests:", *megabytes)


def main() -> None:
    """Run the comparisons, or the soak test."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path, help="N-MNIST, as a directory or a zip file")
    parser.add_argument("--soak-requests", type=int, help="run the soak test, with this many requests")
    options = parser.parse_args()
    recordings = list(read_dataset(options.data, split="test"))
    with start_server(options.bundle, options.model) as server:
        if options.soak_requests:
            run_soak_test(server, recordings, options.soak_requests)
            return
        gateway = Gateway.load(options.bundle, OnnxClassifier(options.model))
        routes = Counter(verdict.route for verdict in gateway.classify(recordings))
        print(f"median event count: {median(map(len, recordings)):,.0f}; routes: {dict(routes)}")
        compare_latency(gateway, server, recordings)
        compare_throughput(gateway, server, recordings)


if __name__ == "__main__":
    main()
