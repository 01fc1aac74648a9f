"""`spikegate serve`: the gateway as an HTTP server."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from spikegate.cli.options import BundleArgument, ModelOptions, PolicyOption

_server_option = partial(typer.Option, rich_help_panel="Server", show_default=False)
_limit_option = partial(typer.Option, rich_help_panel="Limits", show_default=False)


@dataclass(frozen=True)
class ServerOptions:
    """The fields of `ServerConfig`, whose defaults apply where an option is `None`."""

    host: Annotated[str | None, _server_option(help="Default: 127.0.0.1. Other machines need a token.")] = None
    port: Annotated[int | None, _server_option(help="Default: 8000. With 0, any free port.")] = None
    token_file: Annotated[Path | None, _server_option(help="The clients' token. Default: $SPIKEGATE_TOKEN.")] = None
    label_only: Annotated[
        bool | None,
        _server_option("--label-only/--full-verdict", help="The outputs. Default: the label, except on loopback."),
    ] = None
    tls_certificate: Annotated[Path | None, _server_option(help="A PEM certificate chain, to serve https.")] = None
    tls_key: Annotated[Path | None, _server_option(help="The certificate's PEM private key.")] = None
    width: Annotated[int | None, _server_option(help="The sensor's width, for a policy without a bundle.")] = None
    height: Annotated[int | None, _server_option(help="The sensor's height, for a policy without a bundle.")] = None
    threads: Annotated[
        int | None, _limit_option(help="Concurrent classifications. Default: 1 per core; 16 if remote.")
    ] = None
    max_queued_requests: Annotated[int | None, _limit_option(help="Requests that may wait. Default: 64.")] = None
    max_body_bytes: Annotated[int | None, _limit_option(help="The size of a body. Default: 32 MiB.")] = None
    max_json_bytes: Annotated[int | None, _limit_option(help="The size of a body's JSON. Default: 8 MiB.")] = None
    max_events: Annotated[int | None, _limit_option(help="Events per request. Default: 1,000,000.")] = None
    request_timeout: Annotated[str | None, _limit_option(help="The time to receive a request. Default: 30s.")] = None


def serve_bundle(
    bundle: BundleArgument,
    model_options: ModelOptions,
    server_options: ServerOptions,
    policy: PolicyOption = None,
    name: Annotated[str | None, typer.Option(help="The model's name in URLs. Default: the bundle's file stem.")] = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Respond with the bare model's prediction, and log the gateway's.")
    ] = False,
    keep: Annotated[Path | None, typer.Option(help="A directory for the newest 100 MB of flagged input.")] = None,
    log_level: Annotated[str, typer.Option(help="debug (every request), info, warning or error.")] = "info",
) -> None:
    """Serve the gateway over HTTP, by the Open Inference Protocol. SIGHUP reloads the bundle and the policy."""
    from spikegate.cli.model_loading import load_gateway
    from spikegate.gateway import FlaggedStore, Gateway
    from spikegate.server import GatewayService, ServerConfig, configure_logging, run_server

    config = ServerConfig(**{field: value for field, value in vars(server_options).items() if value is not None})
    configure_logging(log_level)  # type: ignore[arg-type]
    store = None if keep is None else FlaggedStore(keep)
    # A function or a factory may own a device, so only a model in a file or at a URL is loaded again.
    is_reloadable = "://" in model_options.model or Path(model_options.model).expanduser().is_file()
    load_model = model_options.load_model if is_reloadable else cache(model_options.load_model)
    load_classifiers = cache(model_options.load_classifiers)

    def load_current_gateway() -> Gateway:
        return load_gateway(bundle, load_model(), policy, load_classifiers(), shadow=shadow, keep=store)

    run_server(partial(GatewayService, load_current_gateway, name or Path(bundle).stem, config))
