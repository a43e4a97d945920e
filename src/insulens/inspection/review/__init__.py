"""Review of a finished inspection, and export of the reviewed photos as a dataset."""
