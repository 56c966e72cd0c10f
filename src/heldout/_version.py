__version__ = "0.3.0"

EVALUATOR_NAME = "heldout"
# It goes up with any release that could change a report's verdict, figures or wording.
EVALUATOR_REVISION = 3
