"""The engine for black boxes, which bounds a finite box by scoring all of its points."""
