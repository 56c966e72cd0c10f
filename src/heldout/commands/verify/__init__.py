"""`verify`: a saved report held against its inputs, its look or its receipt."""
