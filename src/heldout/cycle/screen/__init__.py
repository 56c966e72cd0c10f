"""What a seal hides, and how its cases are recognised in any file."""
