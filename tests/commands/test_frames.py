"""Frames against OpenCV, picture files, and pipes from GStreamer."""

import io
import json
import struct
import subprocess

import cv2
import numpy as np
import pytest
from conftest import BACKEND, COMMAND
from models import model, node, one
from PIL import Image

RANDOM = np.random.default_rng(6)


def pipe(data, *arguments, status=0):
    command = [COMMAND, *map(str, arguments), "--backend", BACKEND]
    done = subprocess.run(command, input=data, capture_output=True, check=False)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def prepared(tern, data, frame, *options, shape=(1, 3, 40, 56), dtype="f"):
    path = tern.save(one("Identity", np.zeros(shape, dtype))[0])
    pipe(bytes(data), "run", path, "--frame", frame, "--scale", 1, "--output-dir", tern.folder, *options)
    result = np.load(tern.folder / "output_0.npy")[0]
    return result.transpose(1, 2, 0) if shape[1] in (1, 3) else result


def pixels(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("size", [(33, 21), (56, 40), (112, 80), (301, 97), (1, 1), (1279, 3)])
def test_bilinear_sampling_is_opencvs(tern, size):
    frame = pixels(size[1], size[0], 3)
    assert np.abs(prepared(tern, frame, f"rgb:{size[0]}x{size[1]}") - cv2.resize(frame, (56, 40))).max() <= 1


@pytest.mark.parametrize(
    ("name", "shape", "code"),
    [
        ("bgr", (60, 90, 3), cv2.COLOR_BGR2RGB),
        ("rgba", (60, 90, 4), cv2.COLOR_RGBA2RGB),
        ("bgra", (60, 90, 4), cv2.COLOR_BGRA2RGB),
        ("grey", (60, 90), cv2.COLOR_GRAY2RGB),
        ("nv12", (90, 90), cv2.COLOR_YUV2RGB_NV12),
        ("i420", (90, 90), cv2.COLOR_YUV2RGB_I420),
        ("yuyv", (60, 90, 2), cv2.COLOR_YUV2RGB_YUYV),
        ("uyvy", (60, 90, 2), cv2.COLOR_YUV2RGB_UYVY),
    ],
)
def test_formats_are_opencvs(tern, name, shape, code):
    frame = pixels(*shape)
    expected = cv2.resize(cv2.cvtColor(frame, code).astype("f"), (56, 40))
    assert np.abs(prepared(tern, frame, f"{name}:90x60") - expected).max() <= 1


@pytest.mark.parametrize(
    ("colour", "red", "green"),
    [  # The standards' colour bars.
        ("bt601", (81, 90, 240), (145, 54, 34)),
        ("bt709", (63, 102, 240), (173, 42, 26)),
        ("bt601-full", (76, 85, 255), (150, 44, 21)),
        ("bt709-full", (54, 99, 255), (182, 30, 12)),
        ("bt2020", (74, 97, 240), (164, 47, 25)),
        ("bt2020-full", (67, 92, 255), (173, 36, 11)),
    ],
)
def test_colour_spaces(tern, colour, red, green):
    for yuv, rgb in ((red, (255, 0, 0)), (green, (0, 255, 0))):
        assert np.abs(prepared(tern, yuv, "i420:1x1", "--colour", colour) - rgb).max() < 1.5


@pytest.mark.parametrize(("height", "red"), [(576, (81, 90, 240)), (720, (63, 102, 240))])
def test_hd_frames_are_bt709_unless_told_otherwise(tern, height, red):
    luma, blue, crimson = red
    assert np.abs(prepared(tern, [luma, blue, luma, crimson] * height, f"yuyv:2x{height}") - (255, 0, 0)).max() < 1.5


def by_pillow(frame, size):
    return np.asarray(Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR))


@pytest.mark.parametrize("size", [(33, 21), (56, 40), (57, 41), (112, 80), (301, 97), (1, 1), (1279, 3), (640, 480)])
def test_antialiased_shrinking_is_pillows(tern, size):
    frame = pixels(size[1], size[0], 3)
    result = prepared(tern, frame, f"rgb:{size[0]}x{size[1]}", "--shrink", "antialiased")
    assert np.abs(result - by_pillow(frame, (56, 40))).max() <= 1.01


def test_a_crop_is_antialiased(tern):
    frame = pixels(200, 560, 3)
    result = prepared(tern, frame, "rgb:560x200", "--fit", "crop", "--crop", 0.8)
    assert np.abs(result - by_pillow(frame, (140, 50))[5:45, 42:98]).max() <= 1.01


def test_a_classifier_is_antialiased(tern, brightest):
    # Four bright pixels lie just where bilinear sampling looks. The larger picture makes the other one a crop.
    picture = np.zeros((48, 64), np.uint8)
    picture[7:9, 7:9], picture[32:, 16:32] = 255, 100
    Image.fromarray(picture).save(tern.folder / "a.png")
    Image.new("L", (99, 99), 255).save(tern.folder / "b.png")
    for shrink, best in ((), 9), (("--shrink", "bilinear"), 0):
        paths = tern.folder / "b.png", tern.folder / "a.png"
        lines = pipe(b"", "classify", brightest, *paths, "--fit", "stretch", "--json", *shrink).splitlines()
        assert json.loads(lines[1])[0]["class"] == best


def test_a_depth_picture_keeps_its_low_byte_and_a_picture_may_have_any_name(tern):
    depths = RANDOM.integers(0, 1 << 16, (3, 4), np.uint16)
    Image.fromarray(depths).save(tern.folder / "depth.jfif", "png")
    graph, _ = one("Identity", np.zeros((1, 1, 3, 4), "f"))
    (y,) = tern.run(graph, {}, "--input", tern.folder / "depth.jfif", "--scale", 1)
    np.testing.assert_allclose(y[0, 0], depths, atol=0.01)


def test_fits_and_levels(tern):
    frame = pixels(100, 280, 3)
    small, tall = cv2.resize(frame, (56, 20)), cv2.resize(frame, (140, 50))
    for options, expected in [
        (["--fit", "letterbox"], np.pad(small, ((10, 10), (0, 0), (0, 0)))),
        (["--fit", "corner"], np.pad(small, ((0, 20), (0, 0), (0, 0)))),
        (["--fit", "crop", "--crop", 0.8, "--shrink", "bilinear"], tall[5:45, 42:98]),
    ]:
        assert np.abs(prepared(tern, frame, "rgb:280x100", *options) - expected).max() <= 1
    levels = prepared(
        tern, frame, "rgb:280x100", "--order", "bgr", "--scale", "1/2", "--mean", "1,2,3", "--std", "4,5,6"
    )
    assert np.abs((levels * (4, 5, 6) + (1, 2, 3)) * 2 - cv2.resize(frame, (56, 40))[..., ::-1]).max() <= 1


def test_other_kinds_of_input(tern):
    frame = pixels(40, 56, 3)
    np.testing.assert_array_equal(prepared(tern, frame, "rgb:56x40", shape=(1, 40, 56, 3), dtype="u1"), frame)
    np.testing.assert_array_equal(prepared(tern, frame, "rgb:56x40", dtype="i1"), frame.astype(int) - 128)
    grey = prepared(tern, frame, "rgb:56x40", shape=(1, 1, 40, 56))
    assert np.abs(grey[..., 0] - cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)).max() <= 1


@pytest.fixture
def brightest(tern):
    """A classifier whose classes are the pixels of a 3x4 grid."""
    return tern.save(model([node("Flatten", ["x"], ["y"])], {"x": np.zeros((1, 1, 3, 4), "f")}))


def best_class(tern, brightest, path):
    return json.loads(tern("classify", brightest, path, "--fit", "stretch", "--json"))[0]["class"]


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_pictures_are_turned_upright(tern, brightest, name):
    upright = np.zeros((48, 64), np.uint8)
    upright[:16, 16:32] = 255
    turns = Image.Transpose
    undo = [turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM, turns.TRANSPOSE, turns.ROTATE_90]
    for tag, turn in enumerate([*undo, turns.TRANSVERSE, turns.ROTATE_270], 2):
        exif = Image.Exif()
        exif.endian = "<>"[tag % 2]
        exif[0x10F], exif[0x112] = "A camera", tag
        Image.fromarray(upright).transpose(turn).save(tern.folder / name, exif=exif)
        assert best_class(tern, brightest, tern.folder / name) == 1, tag


def test_grey_alpha_palette_and_16_bit_pictures(tern, brightest):
    picture = np.zeros((3, 4), np.uint8)
    picture[2, 1] = 200
    for image in [
        *map(Image.fromarray(picture).convert, ["L", "LA", "RGBA", "P"]),
        Image.fromarray(picture * np.uint16(256)),
    ]:
        image.save(tern.folder / "a.png")
        assert best_class(tern, brightest, tern.folder / "a.png") == 9


def marked_picture(kind, mode="L", **options):
    """Its class is 9."""
    picture = np.random.default_rng(0).integers(0, 40, (48, 64), np.uint8)
    picture[32:, 16:32] = 220
    file = io.BytesIO()
    Image.fromarray(picture).convert(mode).save(file, kind, **options)
    return file.getvalue()


def segments(jpeg):
    """Those of the header, and then the rest."""
    at = 2
    while jpeg[at + 1] != 0xDA:
        end = at + 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big")
        yield jpeg[at:end]
        at = end
    yield jpeg[at:]


def test_jpegs_as_cameras_and_printers_write_them(tern, brightest):
    plain = marked_picture("jpeg", "RGB")
    without_tables = plain[:2] + b"".join(part for part in segments(plain) if part[1] != 0xC4)
    assert len(without_tables) < len(plain)
    padded = plain[:-2] + bytes(3) + plain[-2:] + bytes(100)
    well_padded = plain[:-2] + bytes(640) + plain[-2:]
    for data in [
        without_tables,
        padded,
        well_padded,
        marked_picture("jpeg", "CMYK"),
        marked_picture("jpeg", progressive=True),
    ]:
        assert best_class(tern, brightest, tern.save(data, "a.jpg")) == 9


def test_an_orientation_that_is_a_long_after_a_fill_byte(tern, brightest):
    exif = b"Exif\0\0MM" + struct.pack(">HIHHHIII", 42, 8, 1, 0x112, 4, 1, 3, 0)
    plain = marked_picture("jpeg")
    data = plain[:2] + b"\xff\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + plain[2:]
    assert best_class(tern, brightest, tern.save(data, "a.jpg")) == 11 - 9


@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_a_damaged_picture_is_refused(tern, brightest, kind):
    whole = marked_picture(kind)
    middle = len(whole) * 2 // 3
    for data in [whole[:middle], whole[:middle] + whole[-2:], whole[:middle] + whole[middle + 100 :], whole[:20]]:
        assert f"as a {kind.upper()}: " in tern("classify", brightest, tern.save(data, "picture"), status=1)
    zeroed = whole[:middle] + bytes(9000) + whole[-2:]
    assert "cannot read" in tern("classify", brightest, tern.save(zeroed, "picture"), status=1)
    assert "not a JPEG or PNG" in tern("classify", brightest, brightest, status=1)


def test_run_takes_exactly_one_frame(tern, brightest):
    command = ["run", brightest, "--frame", "grey:4x3", "--output-dir", tern.folder]
    assert "more than the 12 bytes" in pipe(bytes(13), *command, status=1)


@pytest.mark.parametrize("name", ["RGB", "BGR", "RGBA", "BGRA", "GRAY8", "NV12", "I420", "YUY2", "UYVY"])
def test_gstreamers_padding_at_odd_sizes(tern, name):
    source = "videotestsrc pattern=solid-color foreground-color=0xffc86432 num-buffers=1"
    width = 38 if name in ("YUY2", "UYVY") else 37  # At an odd width, videotestsrc leaves the last V unwritten.
    caps = f"video/x-raw,format={name},width={width},height=21"
    data = subprocess.check_output(["gst-launch-1.0", "-q", *source.split(), "!", caps, "!", "fdsink"])
    frame = {"GRAY8": "grey", "YUY2": "yuyv"}.get(name, name) + f":{width}x21"
    result = prepared(tern, data, frame, "--gstreamer")
    assert np.abs(result - (result[0, 0] if name == "GRAY8" else (200, 100, 50))).max() < 2.5
    path = tern.save(model([node("Flatten", ["x"], ["y"])], {"x": np.zeros((1, 1, 3, 4), "f")}))
    assert pipe(data * 3, "classify", path, "-", "--frame", frame, "--gstreamer", "--json").count("\n") == 3


def test_a_live_pipe_gives_a_line_for_each_frame_as_it_comes(tern, brightest):
    command = [COMMAND, "classify", brightest, "-", "--frame", "grey:4x3", "--fit", "stretch", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for bright in (3, 11, 0, 7):
            process.stdin.write(bytes(255 * (i == bright) for i in range(12)))
            assert json.loads(process.stdout.readline())[0]["class"] == bright
    assert process.returncode == 0


def test_streams_that_do_not_fit(tern, brightest):
    classify = ["classify", brightest, "-", "--frame"]
    assert "after 2 frames and 5 bytes, but a frame takes 12" in pipe(bytes(29), *classify, "grey:4x3", status=1)
    assert "after 0 frames" in pipe(b"", *classify, "grey:4x3", status=1)
    assert "one of rgb" in pipe(b"", *classify, "nv21:4x3", status=2)
    assert "like nv12:1280x720" in pipe(b"", *classify, "nv12:4by3", status=2)
    assert "from 1 to 16384" in pipe(b"", *classify, "nv12:99999x3", status=2)
    assert "--frame nv12" in pipe(b"", "classify", brightest, "-", status=2)
