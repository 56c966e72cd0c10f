"""The doubts of a save, under the name that the loader imports."""

from heldout.baselines.comparison import recall_doubts

recall = recall_doubts
