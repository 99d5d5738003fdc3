"""Raw cells and image files to stored rows."""
