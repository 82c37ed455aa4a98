"""report.html."""

from __future__ import annotations

import html
from pathlib import Path
from typing import Any

from beam_ray.files import replacing


def write_page(report: dict[str, Any], path: Path) -> None:
    paragraphs = "".join(f"<p>{html.escape(line)}</p>" for line in report["summary"] + report["warnings"])
    with replacing(path) as file:
        file.write(f'<!doctype html><meta charset="utf-8"><title>beam-ray report</title>{paragraphs}')
