"""`run`: starts both systems on batches of cases, and stops as soon as there is a verdict."""
