"""Reliability figures and the interruption timeline. Nothing is stored: docs/reports.md defines each figure."""
