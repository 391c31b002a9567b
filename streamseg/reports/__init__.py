"""Findings, HTML reports, charts and CSV files."""
