"""Seeded damage to the files of harnesses."""

import json

ROUNDS = 10
ODD = [None, True, -1, 0, 2**70, 1e308, float("nan"), "", "x", "\ud800", [], [[]], {}, {"": None}]


def mutate_value(log, rng):
    holder = log
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.8):
            break
        holder = holder[key]
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = json.loads(json.dumps(rng.choice(ODD)))


def mutate_bytes(data, rng):
    start = rng.randrange(len(data))
    end = start + rng.choice([0, 1, 5, 200, len(data)])
    return data[:start] + rng.choice([b"", b'"', b",", b"\n", b"<", b"\xff", b"9e999"]) + data[end:]
