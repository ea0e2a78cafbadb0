"""Event time: calendars, watermarks, deduplication, and the sales of bins that are still open."""
