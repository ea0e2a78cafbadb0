"""Trending itemsets (LTHUI-Miner)."""
