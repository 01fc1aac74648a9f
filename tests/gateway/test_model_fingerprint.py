import numpy as np
import pytest

from spikegate import Gateway
from spikegate.classifiers import FunctionClassifier
from spikegate.gateway import CalibrationArtifacts, InputProfile
from spikegate.inputs import Binning
from spikegate.utils import SpikegateError
from support.gateways import add_noise, make_clean_recording, make_linear_model, make_toy_gateway

SAMPLES = [make_clean_recording(200), add_noise(make_clean_recording(201))]


@pytest.fixture
def bundle(tmp_path):
    make_toy_gateway(serializable=True).save(path := tmp_path / "toy.spikegate")
    return path


def save_profile_bundle(model, path, samples=SAMPLES):
    profile = InputProfile.from_samples(model, samples, model(samples), class_count=3, false_alarm_rate=0.01)
    Gateway(model, "direct", calibrated=CalibrationArtifacts(profile, b"")).save(path)
    return path


def test_load_rejects_retrained_model_until_refit(bundle, tmp_path):
    with pytest.raises(SpikegateError, match=r"toy.spikegate was calibrated for another model.*refit"):
        Gateway.load(bundle, make_linear_model(1))
    Gateway.load(bundle, make_linear_model(1), check_model=False).refit(SAMPLES, false_alarm_rate=0.5).save(
        tmp_path / "new"
    )
    assert Gateway.load(tmp_path / "new", make_linear_model(1))(SAMPLES[0]).label is not None


@pytest.mark.parametrize("labels_only", [False, True])
@pytest.mark.parametrize("noise", [0, 3])
def test_fingerprint_distinguishes_models_despite_noise(tmp_path, labels_only, noise):
    rng = np.random.default_rng(0)

    def make_model(seed):
        def predict_batch(batch):
            scores = make_linear_model(seed)(batch).scores + rng.normal(0, noise, (len(batch), 3))
            return scores.argmax(axis=1) if labels_only else scores

        return FunctionClassifier(predict_batch)

    profile = Gateway.load(save_profile_bundle(make_model(0), tmp_path / "g"), make_model(0)).calibrated.profile
    assert not any(profile.describe_model_change(make_model(0)) for _ in range(40))
    assert sum(bool(profile.describe_model_change(make_model(seed))) for seed in range(1, 11)) >= 8


def test_fingerprint_is_independent_of_sample_content(tmp_path):
    model = FunctionClassifier(lambda batch: batch.reshape(len(batch), -1)[:, 40:43])
    images = np.random.default_rng(0).random((2, 5, 3, 8, 9))
    first, second = (save_profile_bundle(model, tmp_path / str(index), sample) for index, sample in enumerate(images))
    assert first.read_bytes() == second.read_bytes()
    assert Gateway.load(first, model)(images[0, 0]).label is not None
    first, second = (
        save_profile_bundle(make_linear_model(), tmp_path / str(seed), [make_clean_recording(seed)]) for seed in (1, 2)
    )
    assert first.read_bytes() == second.read_bytes()


def test_load_rejects_other_class_count_or_encoding(bundle, tmp_path):
    with pytest.raises(SpikegateError, match=r"toy.spikegate does not fit.*3 classes, but the model has 4"):
        Gateway.load(bundle, make_linear_model(classes=4))

    def make_binned_model(*settings):
        return FunctionClassifier(lambda spikes: spikes.sum(axis=(1, 2, 3))[:, :3], encoding=Binning(*settings))

    path = save_profile_bundle(make_binned_model(10, "10ms"), tmp_path / "g")
    Gateway.load(path, make_binned_model(10, "0.01s"))
    with pytest.raises(SpikegateError, match=r"steps=10, step='10ms'\), but the model has Binning\(steps=20"):
        Gateway.load(path, make_binned_model(20, "5ms"))
