"""The depth-first itemset search that both miners use. Start with `dfs_kernel`."""
