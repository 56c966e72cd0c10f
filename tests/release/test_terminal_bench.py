"""The release read a Terminal-Bench results.json by its two lists of ids, as SWE-bench's."""

import json
from pathlib import Path

from cycles import gate, ids, sealed, status

from heldout.cycle.look import submission


def write(name, right, *, whole):
    lists = {"resolved_ids": right, "unresolved_ids": sorted(set(ids()) - set(right))}
    trials = [
        {"task_id": case, "trial_name": f"{case}.1-of-1.run", "is_resolved": case in right}
        for case in ids()
    ]
    more = {"results": trials, "accuracy": len(right) / 200, "n_resolved": len(right)}
    Path(name).write_text(json.dumps(lists | (more if whole else {})))


def test_its_look_repeats_for_free(cli, monkeypatch):
    sealed(cli, "looks = 3")
    runs = {"old.json": ids()[::2], "new.json": ids()[::3]}
    digests = submission.Submission.digests
    with monkeypatch.context() as release:  # It recorded no digest of values.
        release.setattr(
            submission.Submission,
            "digests",
            lambda *given: {k: v for k, v in digests(*given).items() if "values" not in k},
        )
        for name, right in runs.items():
            write(name, right, whole=False)
        first = gate(cli, "new.json", baseline="old.json").json
    for name, right in runs.items():
        write(name, right, whole=True)
    assert gate(cli, "new.json", baseline="old.json").json["id"] == first["id"]
    write("new.json", ids()[::4], whole=True)
    assert gate(cli, "new.json", baseline="old.json").json["id"] != first["id"]
    assert status(cli)["looks_spent"] == 2
