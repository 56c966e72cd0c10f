__version__ = "0.1.0"

EVALUATOR_NAME = "heldout"
# Part of every report id. Raise it whenever the same input could give another result.
EVALUATOR_REVISION = 1
