"""Kill the service at random times, and compare its output with that of an uninterrupted run."""
