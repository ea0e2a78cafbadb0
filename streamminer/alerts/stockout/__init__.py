"""Same-day stock-outs: items that stop selling while the store's other sales continue."""
