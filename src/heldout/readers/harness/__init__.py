"""Logs that evaluation harnesses write, in the order in which they are tried."""

from heldout.readers.harness import (
    benchmarks,
    cloudops,
    deepeval,
    inspect_ai,
    junit,
    lm_eval,
    promptfoo,
    pydantic_evals,
    swebench,
)

READERS = (
    inspect_ai.READER,
    junit.READER,
    *promptfoo.READERS,
    lm_eval.READER,
    pydantic_evals.READER,
    deepeval.READER,
    *cloudops.READERS,
    *benchmarks.READERS,
    swebench.READER,
)
