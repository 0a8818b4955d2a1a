"""What the games' drawings share. They are twice the size of a report's frames, which smooths their edges."""

import functools
from pathlib import Path

from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

WIDTH = 720
HEIGHT = 540
PAPER = "#fbfaf7"
INK = "#22262b"
LINE = "#b9bcc2"
OWN = "#2f6fde"
GREY = "#c9ccd1"


def blank() -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (WIDTH, HEIGHT), PAPER)
    return image, ImageDraw.Draw(image)


@functools.cache
def font(size: int, name: str = "DejaVuSans") -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(get_data_path(), "fonts/ttf", f"{name}.ttf"), size)
