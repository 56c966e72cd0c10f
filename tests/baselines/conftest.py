import pytest

from support import write_jsonl


@pytest.fixture
def save(cli):
    def saved(*runs, name="main", flags=()):
        paths = [
            write_jsonl(f"saved{n}.jsonl", run) if isinstance(run, list) else run
            for n, run in enumerate(runs)
        ]
        done = cli("baseline", "save", name, *paths, *flags, "--format", "json")
        assert done.code == 0, done.err
        return done.json

    return saved
