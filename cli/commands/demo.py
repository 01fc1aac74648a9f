"""`spikegate demo`: training, calibration and evaluation on data that needs no download."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from spikegate.cli.console import print_diagnostic, print_line
from spikegate.cli.options import ForceOption, JsonOption, SeedOption


def run_demo(
    output_directory: Annotated[Path, typer.Option("--out", "-o", help="The output directory.")] = Path(
        "spikegate-demo"
    ),
    use_images: Annotated[bool, typer.Option("--images", help="Guard a rate-coded image classifier.")] = False,
    seed: SeedOption = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Simulate recordings of digits, train an SNN on some, and calibrate a gateway for it on the others."""
    from spikegate.cli.demo_workflow import build_demo, list_demo_files, replace_earlier_demo
    from spikegate.cli.output_files import list_bundle_paths, print_result, save_results

    bundle = output_directory / "digits.spikegate"
    output_paths = [*list_bundle_paths(bundle).values(), *list_demo_files(output_directory, use_images)]
    with replace_earlier_demo(output_directory, output_paths, force):
        report_progress = print_diagnostic if sys.stderr.isatty() else lambda line: None
        gateway, paths = build_demo(output_directory, use_images, seed, report_progress)
        paths |= save_results(gateway, bundle)
    print_result(paths, as_json)
    if not as_json:
        print_line()
        print_line(
            f"Try: spikegate classify {shlex.join(map(str, [bundle, paths['samples'], '--model', paths['model']]))}"
        )
