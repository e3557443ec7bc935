"""What people read after training: comparisons, pages, pictures and rating sheets."""
