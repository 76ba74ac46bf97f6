"""Earlier results: TunerLab's journals, other tools' logs and the bundled recordings.

`records` and `journal` store a session. `task` and `history` hold recorded trials in memory.
`export` writes them as tables, and `reading` reads them back through `readers`. `following`
keeps up with logs that are still being written, each of which is a `growing_log`.
"""
