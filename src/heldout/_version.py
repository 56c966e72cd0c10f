__version__ = "0.1.0"

EVALUATOR_NAME = "heldout"
# Part of every report id. It goes up with any release that could change a result.
EVALUATOR_REVISION = 1
