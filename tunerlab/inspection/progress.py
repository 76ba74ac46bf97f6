"""The library's progress bar, for a viewer's own long jobs."""

from tunerlab.core.progress import progress_bar

__all__ = ["progress_bar"]
