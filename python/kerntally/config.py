"""Settings of the package. Assign to them: `kerntally.config.report_path = "report.json"`."""

from __future__ import annotations

import os

# Where the JSON report of benchmarks goes. It wins over `KERNTALLY_REPORT_PATH`.
report_path: str | os.PathLike[str] | None = None
