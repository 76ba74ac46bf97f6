"""The HTML file that holds a report's parts, and the scripts that show them."""

import html
from importlib.resources import files

from tunerlab_widgets import assets
from tunerlab_widgets.report.parts import Parts, packed

_SCRIPTS = ("report_parts", "report_choices", "report_trials", "report_runs", "report")
_DOCUMENT = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>{style}</style>
<div id="board" class="tl-report">This report needs JavaScript, and a moment to unpack.</div>
<script type="application/gzip" id="plotly">{plotly}</script>
{chunks}
<script type="module">{board_script}
{{
{report_script}
openReport(document.getElementById("board"), {contents});
}}
</script>
</html>
"""
_CHUNK = '<script type="application/gzip" data-first="{}">{}</script>'


def document(title: str, parts: Parts, contents: int) -> str:
    """Return the file's text. `contents` is the number of the part that lists the runs."""
    static = files("tunerlab_widgets") / "static"
    return _DOCUMENT.format(
        title=html.escape(title),
        style=assets.STYLE + (static / "report.css").read_text("utf-8"),
        plotly=packed((files("plotly") / "package_data" / "plotly.min.js").read_bytes()),
        chunks="\n".join(_CHUNK.format(*chunk) for chunk in parts.chunks),
        board_script=assets.SCRIPT,
        report_script="\n".join((static / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
        contents=contents,
    )
