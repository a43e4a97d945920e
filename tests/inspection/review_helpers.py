"""Lookups in a review session, and edits of a photo's metadata."""

import struct

from tests.media.factories import build_xmp


def find_photo(session, name):
    return next(photo for photo in session.result.photos.values() if photo.path == name)


def find_site(session, name):
    return next(site for site in session.result.sites if site.name == name)


def add_star_rating(path, rating=5):
    """Insert an XMP segment into the JPEG file, as a photo manager does."""
    payload = b"http://ns.adobe.com/xap/1.0/\0" + build_xmp({"Rating": str(rating)})
    content = path.read_bytes()
    segment = b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload
    path.write_bytes(content[:2] + segment + content[2:])
