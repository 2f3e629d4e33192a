"""Bulk writes: result pages, documents, and pages collected from search APIs."""
