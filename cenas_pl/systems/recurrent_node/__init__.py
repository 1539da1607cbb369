"""Evolved recurrent nodes."""
