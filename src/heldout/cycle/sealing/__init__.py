"""Drawing the sides and registering them."""
