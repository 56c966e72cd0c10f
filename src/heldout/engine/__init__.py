"""The one way from two runs to a report: measure, decide, describe."""
