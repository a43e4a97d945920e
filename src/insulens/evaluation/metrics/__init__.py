"""COCO-style matching, average precision, bootstrap intervals and confusion matrices."""
