"""Error rates of the shipped gates on synthetic data with a known truth: `make calibrate`."""
