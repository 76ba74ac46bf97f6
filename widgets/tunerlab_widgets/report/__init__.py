"""A dashboard as one HTML file, which needs no kernel and no network.

The tabs' pages are recorded here, and static/report.js answers the board's requests from them.
What no recording could cover is worked out in the browser: selections and the table of runs.
"""

from tunerlab_widgets.report.writing import report

__all__ = ["report"]
