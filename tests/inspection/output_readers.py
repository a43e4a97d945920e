"""Readers for the output files of an inspection, independent of the code under test."""

import csv
import json


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_photo_records(output_directory):
    """Return the records of photos.jsonl, keyed by path."""
    lines = (output_directory / "photos.jsonl").read_bytes().splitlines()
    return {record["path"]: record for record in map(json.loads, lines)}


def read_output_files(output_directory):
    """Return the content of each deterministic output file, keyed by relative path."""
    patterns = ("*.csv", "findings.*", "photos.jsonl", "crops/*")
    return {
        str(path.relative_to(output_directory)): path.read_bytes()
        for pattern in patterns
        for path in output_directory.glob(pattern)
    }


def read_tower_statuses(output_directory):
    return {row["tower"]: row["status"] for row in read_csv_rows(output_directory / "towers.csv")}
