"""The PyTorch program that Lockstep is timed against."""
