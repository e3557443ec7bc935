"""What a captioner sees of an image: tags, regions or features."""
