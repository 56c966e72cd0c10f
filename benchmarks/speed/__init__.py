"""Wall time and peak memory of whole processes: heldout beside what people would use instead."""
