import h5py
import numpy as np
import pytest

from spikegate.inputs import Events, SensorMismatchError, read_events, read_packets, write_events
from support.camera_files import generate_events

SIZE = {"width": 40, "height": 30}


def test_hdf5_decoder_accepts_each_layout(tmp_path):
    events, path = generate_events(start=5000), tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["CD/events"] = np.rec.fromarrays([events.x, events.y, events.p, events.t], names="x,y,p,t")
        file["boxes"] = np.zeros((9, 4))
    assert read_events(path, **SIZE) == events
    with h5py.File(path, "w") as file:
        file.update({"t_offset": 5000, "events/t": (events.t - 5000).astype("u4")})
        file.update({f"events/{name}": getattr(events, name) for name in "xyp"})
    assert read_events(path, **SIZE) == events
    with h5py.File(path, "w") as file:
        file["left/events"] = np.zeros((9, 4))
        file["right/events"] = np.stack([events.x, events.y, events.t / 1e6, events.p], axis=1)
    with pytest.raises(ValueError, match=r"left/events, right/events.*stream="):
        read_events(path, **SIZE)
    with pytest.raises(ValueError, match="time_unit="):
        read_events(path, **SIZE, stream="right/events")
    assert read_events(path, **SIZE, stream="right/events", time_unit="s") == events


@pytest.mark.parametrize(("code", "message"), [(32001, "Blosc.*pip install hdf5plugin"), (0x8ECF, "ECF")])
def test_hdf5_decoder_names_missing_plugin(tmp_path, code, message):
    if h5py.h5z.filter_avail(code):
        pytest.skip("the plugin is loaded")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("events", (9, 4), "i8", compression=code, allow_unknown_filter=True)
    with pytest.raises(ValueError, match=message):
        read_events(tmp_path / "a.h5", **SIZE)


@pytest.mark.parametrize("geometry", ["1280x720", np.bytes_(b"1280x720")])
def test_hdf5_decoder_uses_geometry_attribute(tmp_path, geometry):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["CD/events"] = np.rec.fromarrays(generate_events().columns, names="t,x,y,p")
        file.attrs["geometry"] = geometry
    events = read_events(tmp_path / "a.h5")
    assert (events.width, events.height) == (1280, 720)
    with pytest.raises(SensorMismatchError, match="1280x720, not 40x30"):
        read_events(tmp_path / "a.h5", **SIZE)


def test_hdf5_decoder_reads_spike_train(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"spikes/times": [0.5, 2.0], "spikes/units": [699, 3]})
        file["spikes/times"].attrs["unit"] = "ms"
        file.attrs.update(width=700, start=0)
    assert read_events(tmp_path / "a.h5") == Events(t=[500, 2000], x=[699, 3], width=700, start=0)


def test_hdf5_decoder_adds_offset_to_stored_start(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(t=[7], x=[1], y=[1], p=[1], t_offset=5000)
        file.attrs["start"] = 0
    events = read_events(tmp_path / "a.h5", **SIZE)
    assert (events.start, events.t[0]) == (5000, 5007)


def test_hdf5_decoder_rejects_heidelberg_dataset(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("times", "units"):
            file.create_dataset(f"spikes/{name}", 3, h5py.vlen_dtype("u2"))
    with pytest.raises(ValueError, match="read_dataset"):
        read_events(tmp_path / "a.h5", width=700)


def test_hdf5_decoder_rejects_negative_coordinate_in_final_dtype(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(t=np.int64([1]), x=np.int32([-1]), y=np.int32([0]), p=np.int8([1]))
    with pytest.raises(SensorMismatchError, match="x=-1"):
        read_events(tmp_path / "a.h5", **SIZE)


def test_hdf5_decoder_closes_file_after_error_or_partial_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["events"] = np.stack(generate_events().columns, axis=1)
    open_count = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    with pytest.raises(ValueError, match="sensor size") as caught:
        read_events(tmp_path / "a.h5")
    next(packets := read_packets(tmp_path / "a.h5", **SIZE))
    packets.close()
    assert caught.traceback
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) == open_count


def test_hdf5_decoder_rejects_heap_that_libhdf5_loops_on(tmp_path):
    write_events(generate_events(), tmp_path / "a.h5")
    content = bytearray((tmp_path / "a.h5").read_bytes())
    free_space_offset = content.index(b"GCOL") + 40
    content[free_space_offset : free_space_offset + 16] = bytes(16)
    with pytest.raises(ValueError, match="heap of strings is invalid"):
        read_events(content)


def test_hdf5_decoder_rejects_external_storage(tmp_path):
    (tmp_path / "other").write_bytes(bytes(64))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("events", (2, 4), "i8", external=[(tmp_path / "other", 0, 64)])
    with pytest.raises(ValueError, match="stored in another file"):
        read_events(tmp_path / "a.h5", **SIZE)
