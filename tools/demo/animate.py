"""Usage: animate.py TERN DETECTOR PHOTO ANIMATION. Moves a camera's view over a photo, and tracks what it sees."""

import math
import subprocess
import sys

from PIL import Image

FRAMES, RATE = 16, 8
SIZE = 360, 240


def view_at(photo: Image.Image, frame: int) -> Image.Image:
    """The view keeps most of the photo, and goes once round a circle."""
    kept = 0.85
    angle = 2 * math.pi * frame / FRAMES
    left = (1 - kept) * photo.width * (1 + math.cos(angle)) / 2
    top = (1 - kept) * photo.height * (1 + math.sin(angle)) / 2
    return photo.resize(SIZE, box=(left, top, left + kept * photo.width, top + kept * photo.height))


def main(tern: str, detector: str, photo_path: str, animation_path: str) -> None:
    photo = Image.open(photo_path).convert("RGB")
    video = b"".join(view_at(photo, frame).tobytes() for frame in range(FRAMES))
    command = [
        tern,
        "track",
        detector,
        "-",
        "--frame",
        f"rgb:{SIZE[0]}x{SIZE[1]}",
        "--rate",
        str(RATE),
        "--score",
        "0.8",
    ]
    drawn = subprocess.run([*command, "--output", "-"], input=video, stdout=subprocess.PIPE, check=True).stdout
    strip = Image.frombytes("RGB", (SIZE[0], FRAMES * SIZE[1]), drawn).quantize(64, Image.Quantize.FASTOCTREE)
    first, *rest = (strip.crop((0, frame * SIZE[1], SIZE[0], (frame + 1) * SIZE[1])) for frame in range(FRAMES))
    first.save(animation_path, save_all=True, append_images=rest, duration=1000 // RATE, loop=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
