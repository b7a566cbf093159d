"""Pictures as inputs of the `tenslet` command."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from command_line import PIXELS, as_input, save_identity
from command_line import tenslet as tenslet
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto
from PIL import Image, ImageOps

RGB = [None, None, 3]
DEEP = np.random.default_rng(1).integers(0, 65536, (20, 30, 4), np.uint16)
ALPHA = np.random.default_rng(2).choice(np.uint8([0, 1, 100, 254, 255]), (20, 30))
ORIENTATION = 0x112


def levels(tenslet, file, channels=3, options=""):
    return as_input(tenslet, f"--divisor 1 {options}", [None, None, channels], file=file)


def on_white(picture):
    rgba = np.asarray(picture.convert("RGBA"), float)
    return rgba[..., :3] * rgba[..., 3:] / 255 + 255 - rgba[..., 3:]


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def save_deep_png(pixels, before=b"", after=b""):
    """Pillow writes 16 bits only for grey."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, [0, 4, 2, 6][channels - 1], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = chunk(b"IHDR", header) + before + chunk(b"IDAT", rows) + after + chunk(b"IEND", b"")
    Path("deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    return "deep.png"


def exif_of(orientation, order="<"):
    exif = Image.Exif()
    exif.endian = order
    exif[ORIENTATION] = orientation
    return exif.tobytes()


def test_a_batch_of_grey_pictures_gets_one(tenslet):
    save_identity(["batch", 20, 30])
    tenslet("run identity.onnx -i picture.png -o out.npy")
    assert_allclose(np.load("out.npy") * 255, np.array(Image.open("picture.png").convert("L"))[None], atol=2)


def test_a_picture_is_normalised(tenslet):
    result = as_input(tenslet, "--bgr --mean 0.1,0.2,0.3 --std 0.5", [None, 3, None, None])
    assert_allclose(result[0].transpose(1, 2, 0), (PIXELS[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)
    assert_array_equal(as_input(tenslet, "--divisor 1 --mean -4", [1, None, None, 3])[0], PIXELS + 4.0)
    assert_array_equal(as_input(tenslet, "", [None, None, 3], TensorProto.UINT8), PIXELS)
    grey = np.asarray(Image.fromarray(PIXELS).convert("L"))
    assert_allclose(as_input(tenslet, "--divisor 1", [1, 1, 20, 30])[0, 0], grey, atol=2)


def test_a_picture_is_resized_as_pillow_does(tenslet):
    picture = Image.fromarray(PIXELS)
    for options, shape, expected in (
        ("", [8, 12], picture.resize((12, 8), Image.BILINEAR)),
        ("", [40, None], picture.resize((60, 40), Image.BILINEAR)),
        ("--resize 9x45", [None, None], picture.resize((45, 9), Image.BILINEAR)),
        ("--multiple-of 16", [None, None], picture.resize((32, 16), Image.BILINEAR)),
        ("--crop", [10, 10], picture.crop((5, 0, 25, 20)).resize((10, 10), Image.BILINEAR)),
    ):
        assert_allclose(as_input(tenslet, f"--divisor 1 {options}", [1, *shape, 3])[0], np.asarray(expected), atol=1)


def test_a_jpeg_is_read_whatever_its_name(tenslet):
    Image.fromarray(PIXELS).save("photo", "JPEG", subsampling=0)
    with Image.open("photo") as decoded:
        assert_allclose(as_input(tenslet, "--divisor 1", [20, 30, 3], file="photo"), np.asarray(decoded), atol=3)


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_picture_is_turned_upright(tenslet, name, orientation):
    exif = exif_of(orientation, "<>"[orientation % 2])
    Image.fromarray(PIXELS).save(name, exif=exif, subsampling=0, lossless=True)
    with Image.open(name) as stored:
        upright = ImageOps.exif_transpose(stored)
    assert upright.size == ((20, 30) if 5 <= orientation <= 8 else (30, 20))
    assert_allclose(levels(tenslet, name), upright, atol=3 if name.endswith("jpg") else 0)


def test_a_picture_is_turned_before_it_is_resized(tenslet):
    Image.fromarray(PIXELS).save("turned.png", exif=exif_of(6))
    expected = Image.fromarray(np.rot90(PIXELS, -1)).resize((10, 15), Image.BILINEAR)
    assert_allclose(as_input(tenslet, "--divisor 1", [15, None, 3], file="turned.png"), expected, atol=1)


@pytest.mark.parametrize("place", ["after XMP", "after a comment", "after the tables", "progressive"])
def test_the_tag_is_found_anywhere_in_a_jpeg(tenslet, place):
    def segment(marker, data):
        return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data

    Image.fromarray(PIXELS).save("plain.jpg", progressive=place == "progressive")
    plain = Path("plain.jpg").read_bytes()
    others = {"after XMP": segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>"), "after a comment": segment(0xFE, b"a")}
    start = plain.index(b"\xff\xda") if place == "after the tables" else 2
    Path("turned.jpg").write_bytes(plain[:start] + others.get(place, b"") + segment(0xE1, exif_of(8)) + plain[start:])
    assert_array_equal(levels(tenslet, "turned.jpg"), np.rot90(levels(tenslet, "plain.jpg")))


def test_the_tag_may_follow_the_pixels_of_a_png(tenslet):
    file = save_deep_png(DEEP[..., :3], after=chunk(b"eXIf", exif_of(3)[6:]))
    assert_allclose(levels(tenslet, file) * 257, DEEP[::-1, ::-1, :3], atol=0.05)
    file = save_deep_png(DEEP[..., :3], after=chunk(b"eXIf", b"II*\0\xff\xff damaged"))
    assert_allclose(levels(tenslet, file) * 257, DEEP[..., :3], atol=0.05)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_all_16_bits_count(tenslet, channels):
    values = DEEP[..., :channels] / 65535
    expected = values if channels % 2 else values[..., :-1] * values[..., -1:] + 1 - values[..., -1:]
    got = as_input(tenslet, "", RGB, file=save_deep_png(DEEP[..., :channels]))
    assert_allclose(got, np.broadcast_to(expected, got.shape), atol=3e-7)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_integer_input_gets_as_many_bits_as_it_holds(tenslet, channels):
    file, shape = save_deep_png(DEEP[..., :channels]), [None, None, channels]
    assert_array_equal(as_input(tenslet, "", shape, TensorProto.UINT16, file), DEEP[..., :channels])
    assert_array_equal(as_input(tenslet, "", shape, TensorProto.UINT8, file), np.round(DEEP[..., :channels] / 257))


def test_16_bits_are_resized_as_floats(tenslet):
    expected = Image.fromarray(DEEP[..., 0].astype(np.float32)).resize((12, 8), Image.BILINEAR)
    got = as_input(tenslet, "", [8, 12, 1], file=save_deep_png(DEEP[..., :1]))
    assert_allclose(got[..., 0] * 65535, expected, atol=0.1)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.png", "RGBA", {}),
        ("a.png", "LA", {}),
        ("a.png", "P", {"transparency": bytes(range(256))}),
        ("a.png", "RGB", {"transparency": tuple(PIXELS[0, 0].tolist())}),
        ("a.png", "L", {"transparency": 100}),
        ("a.webp", "RGBA", {"lossless": True}),
        ("a.webp", "RGBA", {}),
        ("a.gif", "P", {"transparency": 5}),
    ],
)
def test_what_is_transparent_lies_on_white(tenslet, name, mode, options):
    source = Image.fromarray(np.dstack([PIXELS, ALPHA]) if "A" in mode else PIXELS)
    (source.quantize() if mode == "P" else source.convert(mode)).save(name, **options)
    with Image.open(name) as stored:
        expected, rgba = on_white(stored), np.asarray(stored.convert("RGBA"))
    assert rgba[..., 3].min() == 0
    assert_allclose(levels(tenslet, name), expected, atol=1e-3)
    assert_allclose(levels(tenslet, name, 1)[..., 0], expected @ [0.299, 0.587, 0.114], atol=1e-3)
    assert_array_equal(as_input(tenslet, "", RGB, TensorProto.UINT8, name), np.round(expected))
    assert_allclose(levels(tenslet, name, options="--background 0"), rgba[..., :3] * (rgba[..., 3:] / 255), atol=1e-3)
    assert_array_equal(levels(tenslet, name, 4)[..., 3], rgba[..., 3])


def test_a_colour_key_of_16_bits(tenslet):
    file = save_deep_png(DEEP[..., :3], before=chunk(b"tRNS", DEEP[2, 3, :3].astype(">u2").tobytes()))
    expected = DEEP[..., :3].copy()
    expected[2, 3] = 65535
    assert_allclose(levels(tenslet, file) * 257, expected, atol=0.05)


def test_four_channels_keep_alpha_and_no_hidden_colour_seeps_out(tenslet):
    assert_array_equal(levels(tenslet, "picture.png", 4), np.dstack([PIXELS, np.full((20, 30), 255)]))
    Image.fromarray(np.uint8([[[255, 0, 0, 255], [0, 255, 0, 0]]] * 2)).save("a.png")
    assert_allclose(levels(tenslet, "a.png", 4, "--resize 1x1"), [[[255, 0, 0, 127.5]]], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.bmp", mode) for mode in ("RGB", "L", "P", "1")),
        *(("a.png", mode) for mode in ("L", "P", "1")),
        ("a.webp", "RGB"),
        ("a.gif", "P"),
        ("a.jpg", "L"),
        ("a.jpg", "CMYK"),
    ],
)
def test_each_format_is_read_as_pillow_reads_it(tenslet, name, mode):
    Image.fromarray(PIXELS).convert(mode).save(name)
    with Image.open(name) as stored:
        assert_allclose(levels(tenslet, name), stored.convert("RGB"), atol=2 if name.endswith("jpg") else 0)


@pytest.mark.parametrize("header_bytes", [40, 108, 124])
def test_a_bmp_of_32_bits_from_the_top_down(tenslet, header_bytes):
    """Only the longer headers have a mask for alpha. Without one the fourth byte is left at 0."""
    has_alpha = header_bytes > 40
    header = struct.pack("<IiiHHI20x", header_bytes, 30, -20, 1, 32, 3 * has_alpha)
    header += struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000) * has_alpha
    pixels = np.dstack([PIXELS[..., ::-1], ALPHA * np.uint8(has_alpha)]).tobytes()
    start = struct.pack("<2sI4xI", b"BM", 14 + header_bytes + len(pixels), 14 + header_bytes)
    Path("a.bmp").write_bytes(start + header.ljust(header_bytes, b"\0") + pixels)
    with Image.open("a.bmp") as stored:
        assert_allclose(levels(tenslet, "a.bmp"), on_white(stored), atol=1e-3)


@pytest.mark.parametrize(
    ("header", "pixels"),
    [
        (struct.pack("<IHHHH", 12, 4, 1, 1, 8) + bytes(768), b"\xff\xfe\xfd\xfc"),
        (struct.pack("<IiiHHI20x", 40, 4, 1, 1, 8, 1) + bytes(1024), b"\4\7\0\1"),
    ],
    ids=["OS2", "run lengths"],
)
def test_a_rare_kind_of_bmp_is_refused(tenslet, header, pixels):
    Path("a.bmp").write_bytes(struct.pack("<2sI4xI", b"BM", 18 + len(header), 14 + len(header)) + header + pixels)
    save_identity(RGB)
    assert "rare kind of BMP" in tenslet("run identity.onnx -i a.bmp", 1)


@pytest.mark.parametrize("name", ["a.webp", "a.gif", "a.png"])
def test_an_animation_gives_its_first_frame(tenslet, name):
    frames = [Image.fromarray(PIXELS), Image.fromarray(255 - PIXELS)]
    frames[0].save(name, save_all=True, append_images=frames[1:], lossless=True)
    with Image.open(name) as stored:
        assert_array_equal(levels(tenslet, name), stored.convert("RGB"))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "WebP", "GIF"])
@pytest.mark.parametrize("share", [0.1, 0.6, 0.95])
def test_a_picture_that_is_cut_off_is_refused(tenslet, kind, share):
    whole = io.BytesIO()
    Image.fromarray(PIXELS).save(whole, kind)
    Path("cut").write_bytes(whole.getvalue()[: int(share * whole.tell())])
    save_identity(RGB)
    assert "cannot be decoded" in tenslet("run identity.onnx -i cut", 1)


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x1cftypavif\0\0\0\0avifmif1", "AVIF"),
        (b"II*\0\x08\0\0\0", "TIFF"),
        (b"\xff\x0a", "JPEG XL"),
        (b"P6\n2 2\n255\n", "PPM"),
        (b"%PDF-1.7", "PDF"),
        (b'<?xml version="1.0"?>\n<svg>', "SVG"),
        (b"\0\0\0\x20ftypM4A ", "M4A"),
        (b"\x1a\x45\xdf\xa3", "WebM"),
    ],
)
def test_a_format_that_is_not_read_is_named(tenslet, start, name):
    Path("photo.jpg").write_bytes(start + bytes(100))
    save_identity(RGB)
    for line in ("run identity.onnx -i photo.jpg", "run photo.jpg", "inspect photo.jpg", "convert photo.jpg a.npz"):
        message = tenslet(line, 1)
        assert name in message
        assert "\\x" not in message
