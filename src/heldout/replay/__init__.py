"""agent-harness's evaluation records, translated onto the engine and back."""

# The flags that eval-run/v1 states as its policy, with their defaults.
THRESHOLDS = {"min_cases": 20, "min_delta": 0.0, "max_sign_p": 0.05}
