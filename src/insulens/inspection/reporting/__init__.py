"""The output files of an inspection: the HTML report, CSV, JSON Lines, GeoJSON and KML."""
