"""A vLLM log to its runs: records, then tracebacks, then runs, each with its phases, settings and memory figures."""
