"""MkDocs hooks that add the repository files that the manual links to.

Links are relative to the repository, so that they also work in plain Markdown. In the site, these
files and the contents of ``docs/`` share one root.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

REPOSITORY = Path(__file__).parents[1]
LINKED_FILE_PATTERNS = (
    "CHANGELOG.md",
    "examples/*.ipynb",
    "experiments/networks.*",
    "experiments/publish.sh",
    "experiments/results/*/report.md",
    "experiments/results/*/figures/*.svg",
)
RELATIVE_LINK_PATTERN = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the files that match `LINKED_FILE_PATTERNS` to the site."""
    for pattern in LINKED_FILE_PATTERNS:
        for path in sorted(REPOSITORY.glob(pattern)):
            uri = path.relative_to(REPOSITORY).as_posix()
            files.append(File(uri, str(REPOSITORY), config.site_dir, config.use_directory_urls))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Convert the page's relative links from the repository's layout to the site's."""
    if page.file.src_uri.startswith("experiments/"):
        page.meta["search"] = {"exclude": True}  # generated reports would dominate the results
        return markdown
    source_directory = Path(page.file.abs_src_path).parent.relative_to(REPOSITORY).as_posix()
    site_directory = posixpath.dirname(page.file.src_uri) or "."

    def convert_link(match: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(source_directory, match[0]))
        return posixpath.relpath(target.removeprefix("docs/"), site_directory)

    return RELATIVE_LINK_PATTERN.sub(convert_link, markdown)
