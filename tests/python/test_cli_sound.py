"""Sound as an input of the `tenslet` command."""

import ctypes
import ctypes.util
import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import as_input, declare, save_identity
from command_line import tenslet as tenslet
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from onnx_graphs import make_model

PCM = np.random.default_rng(0).integers(-32768, 32768, (40000, 2), np.int16)
STEREO = PCM / 32768
MONO = STEREO.mean(1)


def save_wav(samples, rate=16000, bits=None, extensible=False, length=None):
    """From samples of shape (frames, channels), of which it keeps the high `bits`."""
    channels, width = samples.shape[1], (bits or 8 * samples.itemsize) // 8
    data = np.ascontiguousarray(samples).view("u1").reshape(-1, samples.itemsize)[:, -width:].tobytes()
    code = 3 if samples.dtype.kind == "f" else 1
    frame = width * channels
    form = struct.pack("<HHIIHH", 0xFFFE if extensible else code, channels, rate, rate * frame, frame, 8 * width)
    if extensible:
        form += struct.pack("<HHII", 22, 8 * width, 0, code) + bytes.fromhex("00001000800000aa00389b71")
    chunks = b"fmt " + struct.pack("<I", len(form)) + form + b"JUNK\3\0\0\0abc\0"
    chunks += b"data" + struct.pack("<I", length or len(data)) + data
    Path("sound.wav").write_bytes(b"RIFF" + struct.pack("<I", length or len(chunks) + 4) + b"WAVE" + chunks)
    return "sound.wav"


def encode(samples, code):
    """Writes 16 kHz mono in one of libsndfile's formats."""
    library = ctypes.CDLL(ctypes.util.find_library("sndfile"))
    library.sf_open.restype = ctypes.c_void_p
    write = 0x20
    file = ctypes.c_void_p(library.sf_open(b"sound", write, (ctypes.c_int * 8)(0, 0, 16000, 1, code)))
    library.sf_writef_float(file, samples.astype("f").ctypes, ctypes.c_int64(samples.size))
    library.sf_close(file)
    return "sound"


def tone(hertz, rate, seconds=1):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("i2", 16), ("i4", 24), ("i4", 32), ("f4", 32), ("f8", 64)])
def test_a_wav_file_of_any_sample_type_is_read(tenslet, dtype, bits, channels, extensible):
    values = np.random.default_rng(0).uniform(-1, 1, (501, channels))
    stored = values
    if dtype[0] != "f":
        values = np.floor(values * 2 ** (bits - 1)) / 2 ** (bits - 1)
        stored = values * 2 ** (8 * np.dtype(dtype).itemsize - 1) + 128 * (dtype == "u1")
    file = save_wav(stored.astype(dtype), bits=bits, extensible=extensible)
    assert_allclose(as_input(tenslet, "", ["batch", "time"], file=file), [values.mean(1)], atol=2e-7)


@pytest.mark.parametrize(
    ("code", "tolerance"),
    [(0x170002, 1e-4), (0x20002, 1e-4), (0x30002, 1e-4), (0x10010, 0.02), (0x200060, 0.05), (0x230082, 0.05)],
    ids=["FLAC", "AIFF", "AU", "mu-law", "Vorbis", "MP3"],
)
def test_other_formats(tenslet, code, tolerance):
    got = as_input(tenslet, "", [None], file=encode(tone(440, 16000), code))
    assert_allclose(got[1000:-1000], tone(440, 16000)[1000:-1000], atol=tolerance)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([None], MONO),
        ([1, 40000], MONO[None]),
        (None, MONO[None]),
        ([None, 1], MONO[:, None]),
        (["batch", 1, None], MONO[None, None]),
        ([2, None], STEREO.T),
        (["channels", "time"], STEREO.T),
        ([None, 2], STEREO),
        (["batch", 2, None], STEREO.T[None]),
        ([1, None, 2], STEREO[None]),
        ([None, None, None], STEREO.T[None]),
    ],
)
def test_sound_takes_the_form_of_the_input(tenslet, shape, expected):
    assert_array_equal(as_input(tenslet, "", shape, file=save_wav(PCM)), expected.astype("f"), strict=True)


def test_mono_fills_both_channels_and_int16_is_pcm(tenslet):
    got = as_input(tenslet, "", [1, 2, None], TensorProto.INT16, save_wav(PCM[:, :1]))
    assert_array_equal(got, [[PCM[:, 0], PCM[:, 0]]])


def test_normalize(tenslet):
    got = as_input(tenslet, "--normalize", [None], file=save_wav(PCM))
    assert_allclose(got, (MONO - MONO.mean()) / np.sqrt(MONO.var() + 1e-7), atol=1e-5)


@pytest.mark.parametrize(("old", "new"), [(44100, 16000), (48000, 16000), (8000, 16000), (11025, 48000), (22051, 8009)])
def test_resampling_keeps_the_tones_that_fit_and_removes_the_others(tenslet, old, new):
    highest = 0.44 * min(old, new)
    too_high = tone(0.505 * new, old) if new < old else 0
    file = save_wav(np.stack([tone(440, old) + too_high, tone(highest, old)], 1), old)
    got = as_input(tenslet, f"--rate {new}", [2, None], file=file)
    assert got.shape == (2, new)
    assert_allclose(got[:, 400:-400], np.stack([tone(440, new), tone(highest, new)])[:, 400:-400], atol=2e-4)


@pytest.mark.parametrize("place", ["metadata", "beside", "above"])
def test_sound_is_resampled_to_the_rate_that_a_model_declares(tenslet, place):
    save_identity([1, None])
    model = onnx.load("identity.onnx")
    Path("onnx").mkdir()
    if place == "metadata":
        helper.set_model_props(model, {"sample_rate": "8000"})
    else:
        config = Path("onnx" if place == "beside" else ".") / "preprocessor_config.json"
        config.write_text('{"do_normalize": false, "sampling_rate": 8000}')
    onnx.save(model, "onnx/model.onnx")
    tenslet(f"run onnx/model.onnx -i {save_wav(tone(440, 44100)[:, None], 44100)} -o y.npy")
    assert_allclose(np.load("y.npy")[0, 100:-100], tone(440, 8000)[100:-100], atol=2e-4)


def test_a_rate_input_agrees_with_the_sound(tenslet):
    nodes = [helper.make_node("Identity", ["input"], ["y"]), helper.make_node("Identity", ["sr"], ["rate"])]
    inputs = {"input": declare("input", [None, None]), "sr": declare("sr", [], TensorProto.INT64)}
    onnx.save(make_model(nodes, inputs, ["y", "rate"]), "vad.onnx")
    np.save("sr.npy", 8000)
    line = f"run vad.onnx -i input={save_wav(PCM[:22050], 22050)} --json"
    for options, expected in (("", 16000), ("--rate 32000", 32000), ("-i sr=sr.npy", 8000)):
        samples, rate = json.loads(tenslet(f"{line} {options}"))["outputs"]
        assert (samples["shape"], rate["values"]) == ([1, expected], [expected])
    assert "the input sr is 8000" in tenslet(f"{line} -i sr=sr.npy --rate 16000", 1)


def test_an_unusual_rate_that_nothing_confirms_is_pointed_out(tenslet):
    save_identity([None])
    tenslet(f"run identity.onnx -i {save_wav(PCM, 44100)} -o y.npy", remark="its own 44100 Hz")
    assert_array_equal(np.load("y.npy"), MONO)
    assert_array_equal(as_input(tenslet, "--rate 44100", [None], file="sound.wav"), MONO)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ([1, 512], TensorProto.FLOAT, "40000 samples at 16000 Hz, but the model takes 512"),
        (["batch", 80, 3000], TensorProto.FLOAT, "spectrogram"),
        (["batch", "time", 80], TensorProto.FLOAT, "spectrogram"),
        ([1, "time", 80], TensorProto.FLOAT, "spectrogram"),
        ([1, 3, None, None], TensorProto.FLOAT, "sound needs"),
        ([1, 6, None], TensorProto.FLOAT, "has 2 channels"),
        ([1, None], TensorProto.INT64, "floating input"),
    ],
)
def test_sound_that_does_not_fit_is_refused(tenslet, shape, dtype, message):
    save_identity(shape, dtype)
    assert message in tenslet(f"run identity.onnx -i {save_wav(PCM)}", 1)


@pytest.mark.parametrize("code", [0x10002, 0x10006, 0x20002, 0x170002], ids=["WAV", "floats", "AIFF", "FLAC"])
def test_sound_that_is_cut_off_is_refused(tenslet, code):
    file = Path(encode(MONO, code))
    whole = file.read_bytes()
    save_identity([None])
    for length in (20, len(whole) // 2):
        file.write_bytes(whole[:length])
        assert "cannot be decoded" in tenslet("run identity.onnx -i sound", 1)


def test_a_wav_file_that_was_written_to_a_pipe_has_no_length(tenslet):
    assert_array_equal(as_input(tenslet, "", [None], file=save_wav(PCM, length=0xFFFFFFFF)), MONO)
    assert "no samples" in tenslet(f"run identity.onnx -i {save_wav(PCM[:0])}", 1)
    assert "no input is sound" in tenslet("run two.onnx -i both.npz --rate 8000", 2)
