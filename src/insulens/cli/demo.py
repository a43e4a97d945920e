"""The `insulens demo` command."""

import logging
from collections import Counter
from pathlib import Path

import typer

from insulens.cli import options

logger = logging.getLogger(__name__)
app = typer.Typer()


@app.command("demo")
def run_demo_command(output_directory: options.OutputDirectory = Path("demo-report")) -> None:
    """Render two small synthetic flights and inspect them with the bundled model."""
    from insulens.inspection.aggregation.display_labels import format_label
    from insulens.inspection.demo import run_demo
    from insulens.inspection.reporting.outputs import REPORT_FILE_NAME

    result = run_demo(output_directory)
    for site in result.sites:
        counts = Counter(result.findings[finding_id].label for finding_id in site.finding_ids)
        labels = ", ".join(f"{format_label(label)} × {count}" for label, count in counts.items())
        status = site.status.replace("_", " ")
        logger.info("%s: %s", site.name, f"{status} ({labels})" if labels else status)
    print(output_directory / REPORT_FILE_NAME)
