"""The fast ways to compute the heavy operations, chosen by shape, device and precision."""
