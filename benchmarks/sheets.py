"""Contact sheets for labelling options with the photo in view."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from vqa_cf import Dataset, Item
from vqa_cf.data.pictures import open_picture

COLUMNS, ROWS, WIDTH, HEIGHT = 4, 5, 490, 232


def draw_sheets(items: Sequence[Item], dataset: Dataset, folder: Path) -> None:
    """Number the items from 0, and letter their distractors in order."""
    folder.mkdir(parents=True, exist_ok=True)
    font = ImageFont.truetype(findfont("DejaVu Sans"), 15)
    for start in range(0, len(items), COLUMNS * ROWS):
        sheet = Image.new("RGB", (COLUMNS * WIDTH, ROWS * HEIGHT), "white")
        for place, item in enumerate(items[start : start + COLUMNS * ROWS]):
            x, y = place % COLUMNS * WIDTH, place // COLUMNS * HEIGHT
            for path in dataset.pictures_of(item)[:1]:
                sheet.paste(open_picture(path).resize((224, 224)), (x, y))
            wrong = [c for n, c in enumerate(item.choices) if n != item.answer]
            lines = [f"{start + place}. {item.question}", f"= {item.right_choice}"]
            lines += [f"{chr(ord('a') + n)}) {choice}" for n, choice in enumerate(wrong)]
            text = "\n".join(textwrap.fill(line, 30) for line in lines)
            ImageDraw.Draw(sheet).multiline_text((x + 228, y), text, "black", font)
        sheet.save(folder / f"sheet-{start:03}.png")
