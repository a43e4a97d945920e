"""Load, write and derive datasets in any label format."""
