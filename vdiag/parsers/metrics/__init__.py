"""Saved or fetched /metrics pages, in Prometheus's text format."""

from vdiag.parsers.metrics.pages import MetricsText, parse_metrics

__all__ = ["MetricsText", "parse_metrics"]
