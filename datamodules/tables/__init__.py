"""Rows of a CSV or a spreadsheet's export."""
