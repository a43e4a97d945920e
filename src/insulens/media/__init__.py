"""Photo and video decoding, drone metadata, input discovery and drawing."""
