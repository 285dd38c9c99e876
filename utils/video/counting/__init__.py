"""Counting tracked objects where they cross a line or enter a zone."""
