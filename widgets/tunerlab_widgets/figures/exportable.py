"""A Plotly figure that writes images without reaching for the network."""

import os
from pathlib import Path
from typing import IO, Any

import plotly.graph_objects as go

_WIDTH = 800  # pixels


class ExportableFigure(go.Figure):
    """Plotly's own export fetches MathJax, which no figure here needs. This one does not."""

    def to_image(
        self,
        format: str | None = None,  # noqa: A002, as Plotly names it
        width: int | None = None,
        height: int | None = None,
        scale: float | None = None,
        validate: bool = True,
    ) -> bytes:
        """Return the figure as "svg", "pdf", "png", "jpeg" or "webp", as Chromium draws it."""
        try:
            import kaleido
        except ImportError:
            raise ImportError(
                "writing a figure as an image needs kaleido; run: pip install kaleido"
            ) from None
        least_width = self.layout.meta.get("minWidth", 0) if type(self.layout.meta) is dict else 0
        options = {
            "format": format or "png",
            "width": width or self.layout.width or max(_WIDTH, least_width),
            "height": height or self.layout.height,
            "scale": scale or 1,
        }
        return kaleido.calc_fig_sync(self.to_dict(), opts=options, kopts={"mathjax": False})

    def write_image(
        self,
        file: str | os.PathLike[str] | IO[bytes],
        format: str | None = None,  # noqa: A002
        **options: Any,
    ) -> None:
        """Write what `to_image` returns. The format is by default that of the file's suffix."""
        if isinstance(file, str | os.PathLike):
            path = Path(file).expanduser()
            if not (format or path.suffix):
                raise ValueError(f"cannot tell the format of {path}; end its name in .svg or .pdf")
            path.write_bytes(self.to_image(format or path.suffix[1:].lower(), **options))
        else:
            file.write(self.to_image(format, **options))
