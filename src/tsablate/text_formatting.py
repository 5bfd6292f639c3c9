"""Format counts, lists and user-supplied names for messages."""

import re
from collections.abc import Sequence


def format_count(count: int, noun: str) -> str:
    """Format ``count`` with the singular or plural of ``noun``, such as ``1,200 bars``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str]) -> str:
    """Join ``names`` as ``a, b and c``."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_truncated_list(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first ``max_count`` of ``names``, and count the rest."""
    if len(names) > max_count:
        names = [*names[:max_count], f"{len(names) - max_count:,} more"]
    return format_list(names)


def replace_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret, or that are invalid in SVG."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", text)
