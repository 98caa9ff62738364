"""From files, folders and arrays to split sets of images."""
