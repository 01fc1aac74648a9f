"""Guard any spiking neural network classifier against adversarial input."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.attacks import register_attack
    from spikegate.calibration import calibrate, evaluate
    from spikegate.evaluation import audit
    from spikegate.gateway import Gateway, Requirements, Verdict, explain
    from spikegate.inputs import Events, read_dataset, read_events, read_packets
    from spikegate.policies import Policy, register_filter
    from spikegate.reporting import write_report

    __version__: str
else:
    _import_attribute, __dir__ = export_lazily(__name__)

    def __getattr__(name):
        if name == "__version__":
            from importlib.metadata import version

            return version("spikegate")
        return _import_attribute(name)


__all__ = [
    "Events",
    "Gateway",
    "Policy",
    "Requirements",
    "Verdict",
    "audit",
    "calibrate",
    "evaluate",
    "explain",
    "read_dataset",
    "read_events",
    "read_packets",
    "register_attack",
    "register_filter",
    "write_report",
]
