"""`spikegate policy`: check a policy, print one, or print the schema."""

from typing import Annotated

import typer

from spikegate.cli.console import print_json, print_line, print_text
from spikegate.cli.options import ImportOption, JsonOption

_POLICY_ARGUMENT = typer.Argument(metavar="POLICY", help="A policy file, a built-in policy's name or a bundle.")


def check_policy(
    policy_name: Annotated[str, _POLICY_ARGUMENT], imports: ImportOption = None, as_json: JsonOption = False
) -> None:
    """Validate a policy, and list its routes."""
    from spikegate.cli.policy_loading import read_policy_document
    from spikegate.cli.user_code import import_modules
    from spikegate.policies import Policy

    import_modules(imports)
    policy = Policy(read_policy_document(policy_name))
    if as_json:
        rules = [rule.model_dump(exclude_none=True) for rule in policy.rules]
        routes = {
            name: {
                "filters": list(map(repr, plan.filters)),
                "classifier": plan.classifier_weights,
                "reject": not plan.classifier_weights,
            }
            for name, plan in policy.routes.items()
        }
        print_json({"valid": True, "input": policy.accepts, "routes": routes, "rules": rules})
        return
    print_line(f"{policy.source} is valid.")
    used_routes = {rule.route for rule in policy.rules}
    for name, plan in policy.routes.items():
        steps = " -> ".join([*map(repr, plan.filters), " + ".join(plan.classifier_weights) or "reject"])
        print_line(f"  {name}: {steps}{'' if name in used_routes else ' (no rule selects it)'}")
    classifier_names = {name for plan in policy.routes.values() for name in plan.classifier_weights}
    for name in sorted(classifier_names - {"model", "hardened", "certified"}):
        print_line(
            f"{name!r} is not model, hardened or certified, so it must be passed with --classifier {name}=MODEL."
        )


def show_policy(policy_name: Annotated[str | None, _POLICY_ARGUMENT] = None) -> None:
    """Print a policy, to copy and edit. With no argument, list the built-in policies."""
    from spikegate.cli.policy_loading import read_policy_document
    from spikegate.configs import list_builtin_policies

    if policy_name is not None:
        print_text(read_policy_document(policy_name).text)
        return
    for name, file in list_builtin_policies().items():
        print_line(f"{name:17}{file.read_text('utf-8').splitlines()[0].removeprefix('#')}")


def print_schema(imports: ImportOption = None) -> None:
    """Print the JSON Schema of a policy, for an editor."""
    from spikegate.cli.user_code import import_modules
    from spikegate.policies import build_json_schema

    import_modules(imports)
    print_json(build_json_schema(), indent=2)
