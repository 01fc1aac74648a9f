"""Resolve an argument that names a bundle, a policy file or a built-in policy."""

from pathlib import Path
from zipfile import is_zipfile

from spikegate import gateway
from spikegate.configs import list_builtin_policies
from spikegate.policies import Policy
from spikegate.utils import Document, ParameterError, SpikegateError


def is_policy_name(name: str) -> bool:
    """Return whether `name` is a policy file or a built-in policy, rather than a bundle."""
    path = Path(name)
    return path.suffix.lower() in (".yaml", ".yml") or (name in list_builtin_policies() and not path.is_file())


def get_sibling_path(bundle: Path, suffix: str) -> Path:
    """Return `NAME.suffix` in the directory of the `bundle` `NAME.spikegate`."""
    return bundle.with_name(f"{bundle.name.removesuffix('.spikegate')}.{suffix}")


def read_policy_document(name: str) -> Document:
    """Return the policy that `name` refers to. A bundle's is not validated, since it may name custom filters."""
    is_bundle = not is_policy_name(name) and (name.endswith(".spikegate") or is_zipfile(name))
    return gateway.read_bundle(Path(name))[0] if is_bundle else Policy.load(name).document


def load_policy(name: str | None) -> Policy | None:
    """Return the policy of `--policy`, which may name a bundle for its stored policy."""
    return None if name is None else Policy(read_policy_document(name))


def check_policy_file(bundle: Path, stored_policy: Document) -> None:
    """Raise a `ParameterError` if the policy file beside `bundle` differs from `stored_policy` in more than comments.

    A command that would use the stored policy calls this, since the user may believe that the edit is in force.
    """
    path = get_sibling_path(bundle, "policy.yaml")
    try:
        if not path.is_file() or Policy.load(path).document.data == stored_policy.data:
            return
    except SpikegateError:
        if path.read_bytes() == stored_policy.text.encode():
            return
    raise ParameterError(
        f"{path} differs from the policy stored in {bundle}. Run 'spikegate policy store {bundle}' to store the edit, "
        f"pass --policy {path} to try it, or pass --policy {bundle} to use the stored policy",
        "policy",
        path,
    )
