import numpy as np
import pytest
from PIL import Image

from spikegate.inputs import read_dataset, read_image
from spikegate.inputs.io.image_reader import convert_pillow_image


def test_read_image_decodes_greyscale_colour_16_bit(tmp_path):
    colour = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)
    for name, pixels in {
        "a/rgba.png": colour,
        "b/grey.png": colour[..., 0],
        "b/z.jpg": colour[..., :3] * 0 + 51,
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)
    Image.fromarray(colour[..., 0].astype(np.uint16) * 257).save(tmp_path / "b/deep.png")
    scaled = colour.transpose(2, 0, 1) / np.float32(255)
    assert np.array_equal(read_image(tmp_path / "a/rgba.png"), scaled[:3])
    assert np.array_equal(read_image(tmp_path / "b/grey.png"), scaled[:1])
    assert np.allclose(read_image(tmp_path / "b/deep.png"), scaled[:1])
    assert np.allclose(read_image(tmp_path / "b/z.jpg"), 0.2, atol=0.01)
    assert {image.shape for image in read_dataset(tmp_path)} == {(3, 5, 7)}


def test_convert_pillow_image_applies_palette_without_changing_image():
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([255, 0, 0, 0, 51, 0])
    image.info["transparency"] = bytes([0, 128])
    assert np.allclose(convert_pillow_image(image), [[[1, 0]], [[0, 0.2]], [[0, 0]]])
    assert "transparency" in image.info
    with pytest.raises(ValueError, match="mode 'F'"):
        convert_pillow_image(Image.new("F", (2, 2)))


def test_read_image_rejects_truncated_or_oversized_file(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 50), np.uint8)).save(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:900])
    Image.new("1", (5000, 1)).save(tmp_path / "b.png")
    for name, message in (("a.png", "truncated"), ("b.png", "4,096")):
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            read_image(tmp_path / name)
