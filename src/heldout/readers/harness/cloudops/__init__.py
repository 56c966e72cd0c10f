"""Cloud-OpsBench: its checkout as a suite, and what its agent, its scorer and OpenSRE write."""

from heldout.readers.harness.cloudops import checkout, opensre, outputs

READERS = (checkout.READER, opensre.READER, outputs.READER)
