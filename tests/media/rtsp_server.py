"""A minimal RTSP server on localhost that streams JPEG frames over TCP (RFC 2326 and 2435)."""

import re
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

from tests.media.factories import encode_image

FRAME_RATE = 50
DESCRIPTION = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=test\r\nt=0 0\r\nm=video 0 RTP/AVP 26\r\n"
    f"a=framerate:{FRAME_RATE}\r\na=control:track0\r\n"
)
PAYLOAD_BYTES = 1400


def build_packets(image, timestamp):
    """Yield the marker bit of each RTP packet of `image`, and its bytes from the timestamp on."""
    content = encode_image(image, quality=75, subsampling="4:2:0")
    scan = content[content.index(b"\xff\xda") + 14 : -2]
    height, width = image.shape[:2]
    for offset in range(0, len(scan), PAYLOAD_BYTES):
        is_last = offset + PAYLOAD_BYTES >= len(scan)
        header = struct.pack(">IIIBBBB", timestamp, 1, offset, 1, 75, width // 8, height // 8)
        yield is_last, header + scan[offset : offset + PAYLOAD_BYTES]


class RequestHandler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while request := b"".join(iter(lambda: self.rfile.readline().strip(), b"")).decode():
                self.send_response(request)
                if request.startswith("PLAY"):
                    self.send_frames()
                    return

    def send_response(self, request):
        sequence_number = re.search(r"CSeq: (\d+)", request)[1]
        body = DESCRIPTION if request.startswith("DESCRIBE") else ""
        is_udp = request.startswith("SETUP") and "interleaved" not in request
        lines = [
            "RTSP/1.0 461 Unsupported Transport" if is_udp else "RTSP/1.0 200 OK",
            f"CSeq: {sequence_number}",
            "Session: 1",
            "Transport: RTP/AVP/TCP;unicast;interleaved=0-1",
            f"Content-Length: {len(body)}",
        ]
        self.wfile.write("\r\n".join([*lines, "", body]).encode())

    def send_frames(self):
        server, sequence_number, timestamp = self.server, 0, 0
        disconnect_event = server.disconnect_event = threading.Event()
        while not disconnect_event.wait(1 / FRAME_RATE):
            for is_last, payload in build_packets(server.image, timestamp):
                header = struct.pack(">BBH", 0x80, 26 | is_last << 7, sequence_number % 2**16)
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(payload) + 4) + header + payload)
                sequence_number += 1
            timestamp += 90_000 // FRAME_RATE
            server.frame_count += 1


@contextmanager
def serve_rtsp(image):
    """Yield a server with `url` and `frame_count`. Assign `image`, or set `disconnect_event`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.image, server.frame_count, server.disconnect_event = image, 0, threading.Event()
        server.url = f"rtsp://127.0.0.1:{server.server_address[1]}/live"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            server.disconnect_event.set()
