"""The section on the backtests: trading metrics, equity, drawdown and sensitivity to costs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from tsablate.arrays import FloatArray
from tsablate.report.document import Block, FigureGroup, SvgFigure
from tsablate.report.figures import (
    Canvas,
    Colour,
    build_version_curves,
    compute_ratio_ticks,
    plot_curves,
)
from tsablate.report.markets import PORTFOLIO_NOTE
from tsablate.report.rules import describe_trading_rules, format_costs, list_costs
from tsablate.report.tables import RETURN_AND_SHARPE, build_metric_table
from tsablate.study.record import StudyRecord
from tsablate.study.summaries import count_markets

MAX_EQUITY_FIGURES = 16
_LOG_ZERO_EQUITY = -700.0  # a finite substitute for log(0), below any axis limit
_TRADE_METRICS = (
    "gross_win_rate", "win_rate", "trades", "turnover", "break_even_bps", "share_long",
    "share_short",
)  # fmt: skip
_ACCOUNT_STYLES = {  # label, colour and line width, in drawing order
    "held": ("buy-and-hold", Colour.GREY, 0.7),
    "gross": ("gross", Colour.ORANGE, 0.9),
    "net": ("net", Colour.BLUE, 1.2),
}


def build_trading_section(record: StudyRecord) -> Iterator[Block]:
    """Yield the trading rules, the trading metrics, and the equity and cost figures."""
    manifest = record.manifest
    has_carry = any(manifest.rules[version].carry_bps for version in manifest.versions)
    carry_description = "the charge on shorts" if has_carry else "no funding or borrowing costs"
    yield (
        "A call made at a bar's close is filled at the next open. "
        f"{' '.join(describe_trading_rules(manifest))} Net figures pay "
        f"{format_costs(manifest)} bp of the traded value on every entry and "
        f"exit, and {carry_description}. Gross figures pay nothing."
    )
    if count_markets(record) > 1:
        yield f"{PORTFOLIO_NOTE} No money moves between markets."
    range_note = "Means over seeds, with the lowest and highest seed."
    yield build_metric_table(
        f"Return and risk. {range_note}",
        record.metrics,
        [*RETURN_AND_SHARPE, "gross_max_drawdown", "max_drawdown"],
    )
    yield build_metric_table(
        f"Trades. {range_note} At the break-even cost the return is zero; turnover is in multiples "
        "of equity.",
        record.metrics,
        [name for name in _TRADE_METRICS if name in record.metrics],
    )
    yield _build_equity_figures(record)
    yield FigureGroup(
        "Final wealth had every fill cost this much, as a mean over seeds on a log scale. Below "
        "×1 a version loses money; a line that leaves the picture has lost all, or nearly all.",
        _plot_cost_sensitivity(record),
    )


def _build_equity_figures(record: StudyRecord) -> FigureGroup:
    versions = record.manifest.versions[:MAX_EQUITY_FIGURES]
    table = record.equity[record.equity["version"].isin(versions)]
    values = table.set_index("figure")[["mean", "low", "high"]]
    equity_limits = _compute_log_limits(values.loc["equity"].to_numpy())
    min_drawdown = np.nanmin(values.loc["drawdown"].to_numpy())  # drawdowns are negative
    caption = (
        "Equity from ×1 on a log scale, and drawdown beneath it. A line is the mean over seeds; "
        "its band reaches from the lowest to the highest seed. Long curves are thinned, keeping "
        "every peak and trough of a span of bars. A line that leaves the picture is ruin."
    )
    if len(versions) < len(record.manifest.versions):
        caption += f" Only the first {MAX_EQUITY_FIGURES} versions are drawn."
    figures = [
        _plot_equity(str(version), rows, equity_limits, min_drawdown).render_svg(f"equity-{number}")
        for number, (version, rows) in enumerate(table.groupby("version", sort=False), 1)
    ]
    return FigureGroup(caption, figures)


def _plot_equity(
    version: str, table: pd.DataFrame, equity_limits: tuple[float, float], min_drawdown: float
) -> Canvas:
    canvas = Canvas(f"Equity and drawdown: {version}")
    equity_axes = canvas.add_axes(1.4, bottom=0.16)
    drawdown_axes = canvas.add_axes(1.0, bottom=0.28)
    table = table.assign(day=date2num(table["time"].dt.tz_localize(None).to_numpy()))
    entries = []
    for account, (label, _, _) in _ACCOUNT_STYLES.items():
        entries.append((_draw_series(equity_axes, table, account, "equity"), label))
        if account != "gross":
            _draw_series(drawdown_axes, table, account, "drawdown")
    _configure_wealth_axis(equity_axes, equity_limits)
    net_drawdown = table[(table["account"] == "net") & (table["figure"] == "drawdown")]
    day_limits = net_drawdown["day"].to_numpy()[[0, -1]]
    equity_axes.set(xlim=day_limits, xticks=[], ylabel="equity")
    x_ticks = day_limits[0] + np.ptp(day_limits) * np.array([0.12, 0.5, 0.88])
    time_format = "%Y-%m-%d" if np.ptp(day_limits) > 20 else "%m-%d %H:%M"
    drawdown_axes.set_xticks(x_ticks, pd.to_datetime(x_ticks, unit="D").strftime(time_format))
    locator = MaxNLocator(5, steps=[1, 2, 5, 10])
    y_ticks = np.asarray(locator.tick_values(min(min_drawdown, -0.01), 0))
    drawdown_axes.set(xlim=day_limits, yticks=y_ticks, ylim=(y_ticks[0], 0), ylabel="drawdown")
    drawdown_axes.yaxis.set_major_formatter(lambda y, _: f"{100 * y:zg}%".replace("-", "−"))
    canvas.add_legend(entries[::-1])
    return canvas


def _draw_series(axes: Axes, table: pd.DataFrame, account: str, series: str) -> Line2D:
    """Draw the mean and the range over seeds of an account's "equity" or "drawdown"."""
    _, colour, line_width = _ACCOUNT_STYLES[account]
    transform = _compute_log_wealth if series == "equity" else np.asarray
    rows = table[(table["account"] == account) & (table["figure"] == series)]
    means = rows.dropna(subset="mean")
    (line,) = axes.plot(means["day"], transform(means["mean"]), color=colour, lw=line_width)
    ranges = rows.dropna(subset="low")
    if len(ranges):
        bounds = transform(ranges["low"]), transform(ranges["high"])
        axes.fill_between(ranges["day"], *bounds, step="post", color=colour, alpha=0.25, lw=0)
    return line


def _plot_cost_sensitivity(record: StudyRecord) -> list[SvgFigure]:
    wealth = 1 + record.costs["total_return"].to_numpy()

    def configure_axes(axes: Axes) -> None:
        for index, cost in enumerate(list_costs(record.manifest)):
            axes.axvline(cost, color=Colour.GREY, ls=":", label=None if index else "cost paid")
        _configure_wealth_axis(axes, _compute_log_limits(np.append(wealth, 1)))
        axes.set(xlabel="cost of a fill, in basis points", ylabel="final wealth")

    table = record.costs.assign(log_wealth=_compute_log_wealth(wealth))
    curves = build_version_curves(record.manifest, table, "cost_bps", "log_wealth")
    return plot_curves("cost", "Final wealth against cost", curves, configure_axes)


def _configure_wealth_axis(axes: Axes, limits: tuple[float, float]) -> None:
    axes.axhline(0, color=Colour.BLACK, lw=0.6, zorder=1)
    axes.set_yticks(*compute_ratio_ticks(*limits))
    axes.set_ylim(limits)


def _compute_log_wealth(wealth: ArrayLike) -> FloatArray:
    values = np.asarray(wealth)
    return np.log(values, out=np.full(len(values), _LOG_ZERO_EQUITY), where=values > 0)


def _compute_log_limits(wealth: FloatArray) -> tuple[float, float]:
    log_wealth = np.log(wealth[(wealth > 0) & np.isfinite(wealth)])
    padding = 0.05 * np.ptp(log_wealth) + 0.005
    return log_wealth.min() - padding, log_wealth.max() + padding
