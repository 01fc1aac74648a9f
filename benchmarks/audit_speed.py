"""Time the default audit of three models on the 100 N-MNIST test recordings."""

import time

from reference_models import load_nir_model, load_reference_model, read_nmnist, wrap_as_function

from spikegate import audit


def main() -> None:
    """Print each model's report, and the wall and CPU time of its audit."""
    dataset, reference = read_nmnist("test"), load_reference_model()
    models = {"reference": reference, "reference as a function": wrap_as_function(reference), "NIR": load_nir_model()}
    for name, model in models.items():
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        report = audit(model, dataset)
        wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
        print(f"{name}: {wall_seconds:.0f} s, {cpu_seconds:.0f} s of CPU time\n\n{report}\n", flush=True)


if __name__ == "__main__":
    main()
