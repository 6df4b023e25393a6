"""The figures of docs/reports.md. Times are Unix seconds."""
