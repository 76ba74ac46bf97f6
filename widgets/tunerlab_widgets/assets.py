"""What the browser is sent: the script, the style sheet, and pages as JSON."""

from pathlib import Path
from typing import Any

import orjson

_STATIC = Path(__file__).with_name("static")
SCRIPT = "\n".join(
    (_STATIC / f"{name}.js").read_text("utf-8")
    for name in ("connection", "hints", "controls", "layouts", "panels", "board")
)
STYLE = "\n".join((_STATIC / f"{name}.css").read_text("utf-8") for name in ("board", "panels"))


def to_json(page: Any) -> bytes:
    """Encode a page, with NumPy's arrays as lists and NaN as null."""
    return orjson.dumps(page, lambda array: array.tolist(), orjson.OPT_SERIALIZE_NUMPY)
