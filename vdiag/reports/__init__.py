"""Notebooks to HTML pages, through papermill and nbconvert."""
