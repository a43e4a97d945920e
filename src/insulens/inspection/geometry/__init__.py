"""The 3D reconstruction of a tower's insulator strings and defects, and disc counting."""
