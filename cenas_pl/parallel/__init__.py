"""Work on other processes and machines: DDP ranks, and Ray workers."""
