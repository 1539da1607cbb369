"""The CENAS paper's search and its NAS baselines."""
