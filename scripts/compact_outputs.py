"""Stores large pictures in notebooks as JPEG: a PNG of a noisy photo is five times the size."""

import base64
import io
import sys
from pathlib import Path

from fastcore.nbio import read_nb, write_nb
from PIL import Image

LARGE = 40_000  # characters; below this, a picture is a plot and stays sharp


def compact(path: Path) -> None:
    """Rewrite one notebook in place."""
    notebook = read_nb(path)
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        png = "".join(output.get("data", {}).get("image/png", ""))
        if len(png) < LARGE:
            continue
        picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGBA")
        on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        on_white.convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=85, optimize=True)
        if len(text := base64.b64encode(jpeg.getvalue()).decode()) < len(png) / 2:
            del output["data"]["image/png"]
            output["data"]["image/jpeg"] = text
            if "image/png" in output["metadata"]:
                output["metadata"]["image/jpeg"] = output["metadata"].pop("image/png")
    write_nb(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:] or Path("nbs").rglob("*.ipynb"):
        compact(Path(name))
