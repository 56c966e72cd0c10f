"""A report as one page that needs nothing else."""

from html import escape


def framed(page: str) -> str:
    """A page inside a notebook, where neither can reach the other's styles or scripts."""
    return (
        f'<iframe title="heldout report" sandbox="allow-scripts" srcdoc="{escape(page)}" '
        'style="width:100%;height:46rem;border:0"></iframe>'
    )
