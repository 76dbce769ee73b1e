"""The report: one HTML page with no script and no link to another file."""

from spark_miml.experiment.report.page import report_html

__all__ = ["report_html"]
