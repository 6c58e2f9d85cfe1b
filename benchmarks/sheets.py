"""Contact sheets for labelling options with the photo in view; they do not show the key."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase as letters

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from vqa_cf import Dataset, Item
from vqa_cf.core.files import open_picture

COLUMNS, ROWS, SIDE, WIDTH = 2, 5, 300, 640


def draw_sheets(items: Sequence[Item], dataset: Dataset, folder: Path) -> None:
    """Draw each item's photo beside its id, question and lettered options."""
    folder.mkdir(parents=True, exist_ok=True)
    font = ImageFont.truetype(findfont("DejaVu Sans"), 17)
    for start in range(0, len(items), COLUMNS * ROWS):
        sheet = Image.new("RGB", (COLUMNS * WIDTH, ROWS * (SIDE + 8)), "white")
        for place, item in enumerate(items[start : start + COLUMNS * ROWS]):
            x, y = place % COLUMNS * WIDTH, place // COLUMNS * (SIDE + 8)
            sheet.paste(open_picture(dataset.pictures_of(item)[0]).resize((SIDE, SIDE)), (x, y))
            lines = [item.id, item.question]
            lines += [f"{letters[n]}) {choice}" for n, choice in enumerate(item.choices)]
            text = "\n".join(textwrap.fill(line, 34) for line in lines)
            ImageDraw.Draw(sheet).multiline_text((x + SIDE + 6, y), text, "black", font)
        sheet.save(folder / f"sheet-{start:03}.png")
