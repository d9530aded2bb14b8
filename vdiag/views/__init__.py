"""Results to terminal text, Markdown, JSON, DataFrames, figures and widgets."""
