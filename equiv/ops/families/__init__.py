"""The records. Each file here is imported, and so registers its operators."""
