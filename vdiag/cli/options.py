"""The options that several commands share."""

import click

ANONYMIZE = click.option("--anonymize", is_flag=True, help="Replace user names, host names and addresses.")
JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
