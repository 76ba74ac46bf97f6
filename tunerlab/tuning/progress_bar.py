"""The progress bar that `tl.tune` waits behind."""

from tunerlab.core.progress import progress_bar
from tunerlab.tuning.session import Session


def watch(session: Session) -> None:
    """Wait for a session behind a progress bar, and stop it on an interrupt."""
    try:
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        with progress_bar(None, session.workload.name, total=1.0, bar_format=layout) as bar:
            done = False
            while not done:
                done, summary = session.wait(0.5), session.summary()
                best = f", best {summary.latency_s * 1e3:.3g} ms" if summary.latency_s else ""
                bar.n = 1.0 if session.state == "finished" else session.progress
                bar.set_postfix_str(f"{sum(summary.statuses.values())} trials{best}")
    except KeyboardInterrupt:
        session.stop()
