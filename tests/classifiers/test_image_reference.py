import numpy as np
import pytest

from spikegate.classifiers.image_reference import train_image_reference
from spikegate.utils import ParameterError
from support.images import generate_blob_images


def test_image_reference_learns_from_spikes():
    images, labels = generate_blob_images(400)
    images = (images > images.mean(axis=(1, 2, 3), keepdims=True) + 15).astype(np.float32)
    model = train_image_reference(images[:300], labels[:300], effort=0.01)
    assert np.mean(model(images[300:]).labels == labels[300:]) > 0.9


@pytest.mark.parametrize(("parameter", "value"), [("design", "resnet"), ("effort", 101), ("device", "abacus")])
def test_train_image_reference_error_names_invalid_parameter(parameter, value):
    with pytest.raises(ParameterError, match=parameter) as error:
        train_image_reference(*generate_blob_images(4), **{parameter: value})
    assert (error.value.parameter, error.value.value) == (parameter, value)
