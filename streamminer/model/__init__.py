"""Types that every package shares: batches, money, events, settings, errors and protocols."""
