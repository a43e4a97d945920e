"""The detection network in PyTorch: backbones, neck, head, their blocks, and weight files."""
