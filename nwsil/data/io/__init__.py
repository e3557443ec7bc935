"""Finding, reading and writing files, on a local disk or in a bucket."""
