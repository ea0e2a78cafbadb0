"""Rollups: streams that pool the bins of several stores, and are mined as a store is.

No line is stored twice: a rollup's bins are built from its members' blobs, also after a restart.
Times that cross streams are local times, so that stores in different zones combine by date.
"""
