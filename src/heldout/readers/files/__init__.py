"""A file as bytes and text: unpacked, decoded and within limits."""
