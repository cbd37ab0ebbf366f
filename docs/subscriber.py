"""Prints alarms and gaps, with nothing but pyzmq: python subscriber.py [ENDPOINT]

A plain subscription misses what is published before it connects or while it is stalled. This one notices that from
`seq`; `stripscan listen` and the Python client also fetch what was missed.
"""

import json
import sys

import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5555")
socket.subscribe(b"")
last_seq = None

while True:
    topic, body = socket.recv_multipart()
    event = json.loads(body)
    if topic != b"heartbeat" and event["seq"] is not None:
        if last_seq is not None and event["seq"] != last_seq + 1:
            print(f"missed events {last_seq + 1} to {event['seq'] - 1}", flush=True)
        last_seq = event["seq"]
    if topic in (b"alarm", b"gap"):
        print(event["type"], "rows", event["rows"], "cols", event["cols"], flush=True)
    elif topic == b"coil_end":
        print(f"{event['defects']} defects, {event['coverage']:.1%} inspected", flush=True)
        break
