"""--dry-run: what a run would start first, and how far it is likely to go."""

import shlex
from pathlib import Path

from msgspec import Struct

from heldout.commands.run import admission
from heldout.commands.run.job import Job
from heldout.commands.run.order import Order
from heldout.commands.run.work import Work
from heldout.commands.sizing.noise import USUAL_DISCORDANT, Spread
from heldout.commands.sizing.solve import LikelyRun, likely_run
from heldout.readers.launch import Command

_GAINS = (0.0, 0.05, 0.1)


class Preview(Struct, frozen=True, kw_only=True):
    """`likely` is for yes/no scores that differ on the share `discordant` of independent cases."""

    commands: dict[str, str]
    order_seed: int
    cases_total: int
    batches: list[int]
    one_look: str | None
    discordant: float = USUAL_DISCORDANT
    likely: list[LikelyRun]


def preview(job: Job) -> Preview:
    """Nothing is started or written."""
    material, folder = job.material(), Path(job.how.work or "WORK")
    kept = Work(folder).manifest() if job.how.work else None
    seed = kept.seed if kept else admission.draw_seed(job.how)
    order = Order.of(material, seed)
    looks, total = order.looks(material.policy, job.how), len(order.ids)
    policy = material.policy
    limit = "a floor or ceiling" if policy.limits else "--trusted" if job.files.trusted else None
    whole = looks.whole or next(iter(policy.pooled), limit)
    spread = Spread(
        source="assumed", discordant=USUAL_DISCORDANT, cluster_size=total / len(order.ends)
    )
    likely = (likely_run(gain, total, spread, policy, job.how.batches) for gain in _GAINS)
    return Preview(
        commands={
            role: shlex.join(system.filled(order.first(looks.sizes[0]), folder / role / "001"))
            for role, system in job.systems.items()
            if isinstance(system, Command)
        },
        order_seed=seed,
        cases_total=total,
        batches=[order.ends[size - 1] for size in looks.sizes],
        one_look=whole,
        likely=[] if whole else list(filter(None, likely)),
    )
