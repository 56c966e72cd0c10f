"""Cloud-OpsBench: its checkout as a suite, and what its agent, its scorer and OpenSRE write."""
