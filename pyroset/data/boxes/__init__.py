"""Objects in a scene: the files that list their boxes, and the rows of `Samples` that those become."""
