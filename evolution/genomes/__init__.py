"""Genomes and their operators, one module for each system."""
