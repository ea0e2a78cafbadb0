"""On-shelf itemsets (FOSHU)."""
