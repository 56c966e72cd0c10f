"""A git repository in the test's folder."""

from pathlib import Path

from heldout.storage.repository import git


def commit_all():
    """Commit everything here, in a new repository if need be, and return the commit."""
    git(Path(), "init", "--quiet")
    git(Path(), "add", "--all")
    git(Path(), "-c", "commit.gpgsign=false", "commit", "--allow-empty", "--message", "change")
    return git(Path(), "rev-parse", "HEAD").decode().strip()
