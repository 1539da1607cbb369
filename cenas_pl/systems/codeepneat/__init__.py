"""CoDeepNEAT: coevolved blueprints and modules."""
