"""Giving cases their sides: one draw, and after it the sides that cases already have."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import repeat

from msgspec.structs import replace

from heldout.cycle.record import seal
from heldout.cycle.record.plan import Plan, SplitRule, several
from heldout.cycle.record.seal import Sealed
from heldout.cycle.screen.corpus import Corpus
from heldout.cycle.sealing import relatives
from heldout.model import split

_MANY = 10


@dataclass(frozen=True)
class Sides:
    """The cases of a new seal. `altered` counts held-out ones that were edited or removed."""

    cases: list[Sealed]
    added: int
    altered: int = 0


def chance(*parts: object) -> float:
    """A number in [0, 1) that these parts always give."""
    digest = hashlib.sha256("\n".join(map(str, parts)).encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def assign(
    corpus: Corpus, plan: Plan, old: Sequence[Sealed], *, redraw: bool, hold_new: bool
) -> Sides:
    """With `hold_new`, every new group is held out."""
    cases = _described(corpus, plan)
    earlier = _matched(cases, old)
    if old and not redraw:
        held = _kept(cases, earlier, plan.split, hold_new)
    else:
        strata = relatives.values(corpus.suite, several(plan.split.stratify), "stratify")
        groups = _drawn(cases, strata, plan.split)
        held = [case.group in groups for case in cases]
    # A group is exposed if any of its cases is, or is or was open.
    tainted = {
        case.group
        for case, was, now in zip(cases, earlier, held, strict=True)
        if not now or (was is not None and (was.exposed or not was.held_out))
    }
    copied = {was.input for was in old if was.leaked} - {None}
    sided = [
        replace(
            case,
            held_out=now,
            exposed=now and case.group in tainted,
            used=now and was is not None and was.used,
            leaked=case.input in copied or (was is not None and was.leaked),
        )
        for case, was, now in zip(cases, earlier, held, strict=True)
    ]
    surviving = {
        was for case, was in zip(cases, earlier, strict=True) if was and was.content == case.content
    }
    gone = [was for was in old if was not in surviving]
    return Sides(
        [*sided, *(replace(was, retired=True) for was in gone)],
        added=earlier.count(None),
        altered=sum(was.held_out and not was.retired for was in gone),
    )


def _described(corpus: Corpus, plan: Plan) -> list[Sealed]:
    suite = corpus.suite
    ids = suite.rows["id"].to_list()
    clones = (~relatives.inputs(suite).is_first_distinct()).to_list()
    groups = relatives.groups(suite, plan.split, plan.leaks.field)
    texts = seal.keyed(seal.input_digests(suite.rows), corpus.secret)
    return list(map(Sealed, ids, repeat(False), groups, corpus.digests(plan), texts, clones))


def _drawn(cases: list[Sealed], strata: Sequence[Hashable], rule: SplitRule) -> set[int]:
    """The held-out groups. With one case a group and no strata, this is the plain split."""
    if not rule.stratify:
        count = max(case.group for case in cases) + 1
        return set(split.draw(count, rule.fraction, rule.seed))
    tallies: dict[int, Counter[Hashable]] = defaultdict(Counter)
    for case, value in zip(cases, strata, strict=True):
        tallies[case.group][value] += 1
    members = defaultdict(list)
    for group, tally in tallies.items():
        members[tally.most_common(1)[0][0]].append(group)
    pools = {repr(value): groups for value, groups in members.items() if len(groups) > 1}
    pools[""] = [groups[0] for groups in members.values() if len(groups) == 1]
    held = set()
    for name, groups in pools.items():
        places = split.draw(len(groups), rule.fraction, int(chance(rule.seed, name) * 2**48))
        held |= {groups[place] for place in places[: len(groups) - 1]}
    return held


def _kept(
    cases: list[Sealed], earlier: list[Sealed | None], rule: SplitRule, hold_new: bool
) -> list[bool]:
    """Old cases keep their side. A new one follows its group, and is open if that is torn."""
    side: dict[int, bool] = {}
    for case, was in zip(cases, earlier, strict=True):
        if was is not None:
            side[case.group] = side.get(case.group, True) and was.held_out
    for case in cases:
        if case.group not in side:
            side[case.group] = hold_new or chance(rule.seed, case.id) < rule.fraction
    return [
        was.held_out if was else side[case.group] for case, was in zip(cases, earlier, strict=True)
    ]


def _matched(cases: list[Sealed], old: Sequence[Sealed]) -> list[Sealed | None]:
    """What each case was in the seal before. Content outranks ids, which may be only positions."""
    if not old:
        return [None] * len(cases)
    by_id = {was.id: was for was in sorted(old, key=lambda was: not was.retired)}
    contents = {case.id: case.content for case in cases}
    staying = {was.content for was in old if contents.get(was.id) == was.content}
    by_content, by_input = defaultdict(list), defaultdict(list)
    for was in old:
        if was.input:
            by_input[was.input].append(was)
    templates = {text for text, asking in by_input.items() if _is_template(asking)}
    labelled = {None, *(text for text in templates if _only_labels(by_input[text]))}
    for was in old:
        # Content that is a mere label shows a renamed case only if no id that had it still does.
        if was.content and (was.input not in labelled or was.content not in staying):
            by_content[was.content].append(was)
    alike = {content: _most_seen(same) for content, same in by_content.items()}
    had = {(was.id, content) for content, same in by_content.items() for was in same}
    telling = {text: [_most_seen(by_input[text])] for text in by_input.keys() - templates}

    def match(case: Sealed) -> Sealed | None:
        named = by_id.get(case.id)
        if named and not named.retired and named.content == case.content:
            return named
        asking = telling.get(case.input or "", [])
        if same := alike.get(case.content or ""):
            # Undoing an edit must not undo what has happened to the case since.
            later = [named] if named and (named.id, case.content) in had else []
            return _most_seen([same, *later, *asking])
        if named and not named.retired and named.input == case.input:
            return named
        return asking[0] if asking else named

    return [match(case) for case in cases]


def _is_template(asking: list[Sealed]) -> bool:
    """An input that both sides have, or many unrelated cases, identifies no case."""
    live = [was for was in asking if not was.retired]
    return len({was.held_out for was in live}) > 1 or len({was.group for was in live}) >= _MANY


def _only_labels(asking: list[Sealed]) -> bool:
    """Whether the cases of a template are told apart by their ids, since their content repeats."""
    live = {was.group: was.content for was in asking if not was.retired}
    return len(live) >= _MANY and len(set(live.values())) < 0.95 * len(live)


def _most_seen(cases: list[Sealed]) -> Sealed:
    return min(cases, key=lambda was: (was.held_out, not was.exposed, not was.used, not was.leaked))
