"""Giving the report of a look again, which costs nothing."""

from msgspec.structs import replace

from heldout import _version
from heldout.core.findings import Refusal
from heldout.core.report import Evaluator, ReportData
from heldout.holdout import corpus, kept_results, submission, verdict
from heldout.holdout.corpus import Corpus, KeyFile
from heldout.holdout.evaluation import PendingLook
from heldout.holdout.project import Project
from heldout.holdout.state import State
from heldout.holdout.submission import Submission


class RecordedLook:
    """The look at a place in the ledger. `then` is the state in which it was taken."""

    def __init__(self, project: Project, state: State, place: int, key: KeyFile) -> None:
        self.look, self.then = state.all_looks[place], state.before(place)
        if state.sealing.vaulted and not self.then.sealing.vaulted:
            raise Refusal.of("look_predates_vault")
        self.is_older = self.look.evaluator < _version.EVALUATOR_REVISION
        self._project, self._key = project, key if self.then.seal.vault else None

    def kept(self) -> Submission:
        return kept_results.read(self._project, self.then, self.look, self._key)

    def differing(self, given: Submission) -> list[str]:
        """Return the parts of a submission that are not those which the look judged."""
        vault = self.then.seal.vault
        secret = vault and corpus.open_vault(self._project, vault, self._key)[0]
        with_look = State(self.then.store, self.then.entries, self.look)
        return submission.differing(self.look.inputs, given.digests(with_look, secret))

    def report(self, given: Submission | None = None) -> ReportData:
        """Return its report, from the ledger if that has it all, or from its given or kept runs."""
        look, passed = self.look, self.look.verdict == "pass"
        if look.closed or look.report is None:
            return self.recompute(given or self.kept())
        report = verdict.without_figures(self.then, look.report, passed, look.leaked, look.notes)
        return replace(report, evaluator=Evaluator(_version.EVALUATOR_NAME, look.evaluator))

    def recompute(self, given: Submission, *, same_verdict: bool = True) -> ReportData:
        look, then = self.look, self.then
        if look.verdict == "refused":
            raise Refusal.of("look_spoilt")
        cases = Corpus.read(self._project, then, self._key)
        anew = PendingLook(then, cases.checked(then)[0], given, look.closed, leaked=look.leaked)
        held_out = anew.held_out().run_unless_refused()
        report = verdict.Evaluated(anew, held_out, look.notes, look.inputs, cases.secret).report()
        same_id = report is not None and (report.id == look.report or self.is_older)
        if report and same_id and (report.verdict == look.verdict or not same_verdict):
            return report
        cause = "look_not_repeatable.evaluator" if self.is_older else "look_not_repeatable"
        raise Refusal.of(cause, look=look.look, cycle=look.cycle, revision=look.evaluator)


def last_report(project: Project, key: KeyFile) -> ReportData:
    state = project.sealed()
    if not state.looks:
        raise Refusal.of("no_look_yet", name=state.plan.cycle)
    return RecordedLook(project, state, max(state.looks), key).report()
