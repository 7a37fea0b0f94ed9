"""Decodes the loss that a conversion to fewer bits declares, and measures its real loss and quality."""
