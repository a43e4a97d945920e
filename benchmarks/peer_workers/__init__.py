"""The worker processes that peers.py and peer_boxes.py compare."""
