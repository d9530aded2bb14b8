"""Scripts for the Python that runs vLLM. It may be as old as 3.8 and has no vdiag, so each stands alone."""
