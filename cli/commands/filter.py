"""`spikegate filter`: filter a recording and write it for other tools."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spikegate.cli.console import print_json, print_line
from spikegate.cli.options import DataOptions, ForceOption, ImportOption, JsonOption, PolicyOption
from spikegate.utils import ParameterError

if TYPE_CHECKING:
    from spikegate.policies import Policy


def filter_file(
    source: Annotated[Path, typer.Argument(help="The recording to read.")],
    destination: Annotated[Path, typer.Argument(help="The file to write. Its suffix selects the format.")],
    data_options: DataOptions,
    baf: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Drop events with no neighbour in this time, such as 5ms.")
    ] = None,
    radius: Annotated[int | None, typer.Option(min=1, help="The radius of --baf, in pixels. Default: 1.")] = None,
    mf: Annotated[
        int | None,
        typer.Option(min=0, metavar="THRESHOLD", help="Drop pixels with more events per window. Runs before --baf."),
    ] = None,
    window: Annotated[
        str | None, typer.Option(help="The duration that --mf counts over, such as 300ms. Default: the bundle's.")
    ] = None,
    bundle: Annotated[Path | None, typer.Option(help="Use the filters of a bundle's policy.")] = None,
    policy: PolicyOption = None,
    route: Annotated[str | None, typer.Option(help="The policy's route. By default its rules select one.")] = None,
    from_zero: Annotated[bool, typer.Option("--from-zero", help="Count times from the recording's start.")] = False,
    imports: ImportOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Filter a recording of any length, and write it in a format that other tools read."""
    from spikegate.cli.input_paths import assume_calibrated_sensor
    from spikegate.cli.output_files import check_outputs
    from spikegate.cli.policy_loading import check_policy_file, load_policy
    from spikegate.cli.user_code import import_modules
    from spikegate.gateway import PacketFilter, read_bundle
    from spikegate.inputs import read_packets, validate_output_path, write_packets
    from spikegate.policies import Policy

    has_policy = bundle is not None or policy is not None
    if (baf is not None or mf is not None) == has_policy:
        raise ParameterError("select the filters either with --baf and --mf, or with --bundle or --policy")
    if radius is not None and baf is None:
        raise ParameterError(f"--radius {radius} needs --baf, such as --baf 5ms", "radius", radius)
    if route and not has_policy:
        raise ParameterError(f"--route {route} needs --bundle or --policy", "route", route)
    data_options.reject_dataset_options("filter takes one recording")
    source.stat()
    validate_output_path(destination)
    check_outputs([destination], force, inputs=[source, bundle])

    import_modules(imports)
    selected_policy, artifacts = load_policy(policy), None
    if bundle:
        stored_policy, artifacts = read_bundle(bundle)
        if selected_policy is None:
            check_policy_file(bundle, stored_policy)
            selected_policy = Policy(stored_policy)
    packet_filter = PacketFilter(selected_policy or _build_policy(baf, radius, mf), artifacts, route, window)
    with assume_calibrated_sensor(data_options, artifacts.profile if artifacts else None) as data_options:
        packets = packet_filter.filter_packets(read_packets(source, **data_options.get_read_options()))
        convention: Any = data_options.convention or "upright"
        kept_count = write_packets(packets, destination, from_zero=from_zero, convention=convention)

    result = {
        "input": str(source),
        "output": str(destination),
        "route": " and ".join(sorted(packet_filter.routes)) if has_policy else None,
        "events": packet_filter.event_count,
        "kept": kept_count,
        "removed": dict(packet_filter.removed),
        "windows": packet_filter.routes.total(),
        "dropped_windows": packet_filter.dropped_window_count,
    }
    if as_json:
        print_json(result)
    else:
        print_line(_format_result(result))


def _build_policy(baf: str | None, radius: int | None, mf: int | None) -> Policy:
    from spikegate.alleviators import BackgroundActivityFilter
    from spikegate.policies import Policy
    from spikegate.utils import to_microseconds

    # The mask runs first, since a hot pixel's events would make the BAF keep the noise around it.
    filters: list[Any] = [] if mf is None else [{"mf": {"threshold": mf}}]
    if baf is not None:
        # An error from the policy would name a line of a file that the user never wrote.
        to_microseconds(baf, "--baf")
        filters.append({"baf": {"radius": BackgroundActivityFilter(radius or 1).radius, "window": baf}})
    return Policy.from_routes({"filters": {"filters": filters}})


def _format_result(result: Mapping[str, Any]) -> str:
    details = [f"route {result['route']}"] if result["route"] else []
    details += [f"{name} removed {count:,}" for name, count in result["removed"].items()]
    if result["dropped_windows"]:
        details.append(f"{result['dropped_windows']:,} of {result['windows']:,} windows rejected and dropped")
    summary = f"{result['output']}: kept {result['kept']:,} of {result['events']:,} events"
    return f"{summary} ({', '.join(details)})" if details else summary
