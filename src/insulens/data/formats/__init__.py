"""One module per label format, and their shared file index and annotation types."""
