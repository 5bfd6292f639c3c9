"""The rendered text that MLflow runs display. `tsablate.report` produces it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class RunNotes:
    """Plain text for the descriptions of a study's runs.

    Attributes
    ----------
    headline
        The paragraphs of the study's conclusion, in descending order of priority.
    portfolio_note
        How trading metrics aggregate the markets. Empty for a single market.
    """

    headline: Sequence[str]
    portfolio_note: str
