"""Caption data sets: COCO, JSON lines and a demo set."""
