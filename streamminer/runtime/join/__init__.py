"""The join of a topic of order headers with a topic of their lines."""
