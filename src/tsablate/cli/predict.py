"""``tsablate predict``: apply a study's saved version to new bars."""

import json
import logging
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping

from tsablate.api.prediction import load_forecaster, read_input_bars
from tsablate.api.prediction_files import check_output_path, write_predictions
from tsablate.config.composition.overrides import parse_settings
from tsablate.config.schema import PredictSettings
from tsablate.data.bars import format_time
from tsablate.errors import ConfigError, raise_market_errors
from tsablate.serving.forecaster import Forecaster, ForecastRequest, MarketForecast
from tsablate.text_formatting import format_count, format_truncated_list, replace_control_characters

logger = logging.getLogger(__name__)


def run_command(arguments: Namespace) -> None:
    """Print each valid market's latest signal, then raise the errors of the other markets."""
    out = arguments.out
    writes_to_stdout = out == "-"
    if writes_to_stdout and arguments.json:
        raise ConfigError("--json and --out - both write to standard output: set --out to a file")
    forecaster = load_forecaster(
        arguments.directory, arguments.version, seed=arguments.seed, trust_code=arguments.trust_code
    )
    if out is not None and not writes_to_stdout:
        check_output_path(out, arguments.file)
    data = parse_settings(PredictSettings, arguments.settings).data
    layout = {"multi_market": arguments.markets, "market_name": arguments.market}
    market_set = read_input_bars(forecaster, arguments.directory, arguments.file, data, **layout)
    request = ForecastRequest(
        latest_only=out is None,
        max_age=arguments.max_age,
        all_closed=arguments.all_closed,
        include_in_sample=arguments.include_in_sample,
        modified_times=market_set.modified_times,
    )
    # A market in which only the last bar has no signal has both a forecast and an error.
    forecasts, errors = forecaster.forecast_markets(market_set.bars, request)
    errors = dict(sorted((market_set.errors | errors).items()))
    market_count = len(market_set.markets.keys() | market_set.errors.keys())
    is_multi_market = market_count > 1
    warnings = {name: market.warnings for name, market in market_set.markets.items()}
    _log_market_messages(warnings, is_multi_market)
    notes = {name: _iter_notes(forecast) for name, forecast in forecasts.items()}
    _log_market_messages(notes, is_multi_market)

    # Write text to standard error if standard output is used for CSV or JSON.
    print_text = logger.info if writes_to_stdout or arguments.json else print
    if out is not None and forecasts:
        row_count = write_predictions(forecasts, sys.stdout if writes_to_stdout else out)
        destination = "standard output" if writes_to_stdout else out
        print_text(f"Wrote {row_count:,} predictions to {destination}.")
    for name, forecast in forecasts.items():
        if name in errors:
            continue
        if arguments.json:
            print(_format_json(name, forecast))
            continue
        signal = _describe_signal(forecaster, forecast)
        state = "has expired: it held" if forecast.expired else "holds"
        expiry = f"It {state} until {format_time(forecast.valid_until, with_zone=True)}."
        if is_multi_market:
            print_text(f"{replace_control_characters(name)}: {signal}. {expiry}")
        else:
            print_text(f"{signal}\n{expiry}")
    raise_market_errors(errors, market_count)


def _log_market_messages(messages: Mapping[str, Iterable[str]], is_multi_market: bool) -> None:
    """Log each distinct message once, prefixed with the markets that it applies to."""
    markets_by_message: dict[str, list[str]] = {}
    for name, market_messages in messages.items():
        for message in market_messages:
            markets_by_message.setdefault(message, []).append(name)
    for message, names in markets_by_message.items():
        prefix = f"{format_truncated_list(names)}: " if is_multi_market else ""
        logger.warning(replace_control_characters(prefix + message))


def _iter_notes(forecast: MarketForecast) -> Iterator[str]:
    if forecast.note:
        yield forecast.note
    if forecast.open_bar_time is not None:
        time = format_time(forecast.open_bar_time, with_zone=True)
        yield (
            f"The bar of {time} was still open when the file was written, and is left out. If its "
            "market had closed by then, add --all-closed."
        )
    if forecast.irregular_bar_count:
        count = format_count(forecast.irregular_bar_count, "bar")
        yield f"No signal for {count}, after gaps or spacing unlike any in the study."
    start = format_time(forecast.test_start, with_zone=True)
    if forecast.predictions.index[0] < forecast.test_start:
        yield f"Bars before {start} are in-sample: do not evaluate or backtest them."
    if forecast.omitted_in_sample_count:
        count = format_count(forecast.omitted_in_sample_count, "in-sample bar")
        yield f"No prediction for {count} before {start}: --include-in-sample adds them."


def _format_json(market: str, forecast: MarketForecast) -> str:
    last_row = forecast.predictions.tail(1)
    return json.dumps(
        {
            "market": market,
            "time": last_row.index[0].isoformat(),
            **{column: last_row[column].item() for column in last_row},
            "valid_until": forecast.valid_until.isoformat(),
            "expired": forecast.expired,
        }
    )


def _describe_signal(forecaster: Forecaster, forecast: MarketForecast) -> str:
    probability, signal = forecast.predictions[["p", "signal"]].iloc[-1]
    seeds = forecaster.seeds
    seed = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean of {len(seeds)} seeds"
    position = "flat"
    if abs(signal) > 0:
        position = "long" if signal > 0 else "short"
    if 0 < abs(signal) < 1:
        position += f" with {abs(signal):.0%} of equity"
    time = format_time(forecast.predictions.index[-1], with_zone=True)
    return (
        f"{forecaster.saved_version.version} ({seed}) at the close of the bar of {time}: "
        f"p(up) = {probability:.4f}, signal {position}"
    )
