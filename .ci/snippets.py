"""Run every example, and the snippets of each manual page in order, in a directory that contains the demo's files.

A snippet that needs external data or a long time is skipped if it follows the line `<!-- not run: reason -->`.
"""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SNIPPET_PATTERN = re.compile(r"(<!-- not run: .+ -->\n+)?```python\n((?s:.*?))```")
# The test suite runs these.
TESTED_EXAMPLES = "sinabs_", "snntorch_", "spikingjelly_"
EXAMPLE_ARGUMENTS = {"live_camera.py": ["--size", "small"]}


def run_program(name: str, arguments: list[str]) -> bool:
    """Run Python with `arguments`, print the result under `name`, and return whether it succeeded."""
    start_time = time.perf_counter()
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    print(f"{name}: {'failed' if process.returncode else 'ok'} in {time.perf_counter() - start_time:.0f} s", flush=True)
    if process.returncode:
        print(process.stdout, process.stderr, sep="\n")
    return not process.returncode


def main(checkout: Path) -> None:
    programs = {
        path.name: [str(path), *EXAMPLE_ARGUMENTS.get(path.name, [])]
        for path in sorted(checkout.glob("examples/*.py"))
        if not path.name.startswith(TESTED_EXAMPLES)
    }
    for page in (checkout / "README.md", *sorted(checkout.glob("docs/*.md"))):
        if code := "\n".join(
            code for skip_marker, code in SNIPPET_PATTERN.findall(page.read_text("utf-8")) if not skip_marker
        ):
            programs[page.name] = ["-c", code]
    with ThreadPoolExecutor(2) as pool:
        sys.exit(not all(list(pool.map(run_program, programs, programs.values()))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
