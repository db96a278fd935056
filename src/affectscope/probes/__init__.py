"""Find, check and steer along directions in a model. docs/probes.md shows each in a few lines."""

from affectscope.core.errors import require_extra

require_extra("models", "A probe", "torch", "transformers", "sklearn")

from affectscope.probes.activations import Activations, collect_activations  # noqa: E402
from affectscope.probes.dataset import Dataset  # noqa: E402
from affectscope.probes.fitting import fit_probe  # noqa: E402
from affectscope.probes.probe import Probe  # noqa: E402
from affectscope.probes.sources import load_probe  # noqa: E402
from affectscope.probes.steering import steering  # noqa: E402

__all__ = [
    "Activations",
    "Dataset",
    "Probe",
    "collect_activations",
    "fit_probe",
    "load_probe",
    "steering",
]
