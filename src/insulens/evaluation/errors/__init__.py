"""Error analysis: the kind and the AP cost of each error, label errors, and the gallery."""
