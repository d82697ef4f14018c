"""The command line's options that need parsing, and those that every command which reads data shares."""

import csv
import inspect
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxsynth as js
from jaxsynth.errors import JaxsynthError

if TYPE_CHECKING:
    from jaxsynth.io.market import Market

_FORMS = {"shock": "SYMBOL,SIZE[,START[,STEPS]]", "correlation": "A,B,VALUE", "volatility": "FACTOR[,SYMBOL...]"}


def change(name: str, what: str) -> Any:
    return typer.Option(metavar=_FORMS[name], help=f"{what} Repeatable.")


@dataclass(frozen=True)
class ReadOptions:
    """The options of `jaxsynth.read`, as text."""

    symbols: Annotated[str | None, typer.Option(help="Keep only these, separated by commas as in a CSV row.")] = None
    calendar: Annotated[str | None, typer.Option(help="An exchange, such as XNYS, whose holidays paths skip.")] = None
    bar: Annotated[str | None, typer.Option(help="Resample to bars such as 5min, 1h or 1D.")] = None
    hours: Annotated[str | None, typer.Option(help="Keep only these, such as 09:30-16:00; or regular.")] = None
    timezone: Annotated[str | None, typer.Option(help="The zone to write times in, such as Europe/London.")] = None
    splits: Annotated[str, typer.Option(help="auto, none, or such as AAPL:2020-08-31:4,TSLA:2020-08-31:5.")] = "auto"
    columns: Annotated[str | None, typer.Option(help="Unknown columns, such as time=Tag,price=5,volume=6.")] = None
    date_format: Annotated[str | None, typer.Option(help="The layout of ambiguous dates, such as %d/%m/%Y.")] = None
    decimal: Annotated[str | None, typer.Option(help="The decimal mark of ambiguous numbers: . or ,")] = None
    encoding: Annotated[str, typer.Option(help="That of text files.")] = "utf-8"

    def __call__(self, data: str, **others: Any) -> "Market":
        options = asdict(self)
        if self.splits not in ("auto", "none"):
            try:
                listed = (split.rsplit(":", 2) for split in self.splits.split(","))
                options["splits"] = [(name, date, float(ratio)) for name, date, ratio in listed]
            except ValueError:
                raise JaxsynthError(f"--splits takes auto, none or SYMBOL:DATE:RATIO, not {self.splits!r}.") from None
        if self.symbols is not None:
            options["symbols"] = [name.strip() for name in next(csv.reader([self.symbols], skipinitialspace=True))]
        if self.columns is not None:
            options["columns"] = {role: name or None for role, name in _pairs(self.columns.split(","), "--columns")}
        return js.read(data, **options, **others)

    def content(self, data: str) -> "Market":
        """A second market, whose bars and symbols are its own."""
        return replace(self, symbols=None, bar=None, columns=None, splits="auto", date_format=None)(data)


def reading(command: Callable) -> Callable:
    """Give a command the options of `ReadOptions`, in place of its `reader` argument."""
    shared = inspect.signature(ReadOptions).parameters

    @wraps(command)
    def joined(**given: Any) -> None:
        command(reader=ReadOptions(**{name: given.pop(name) for name in shared}), **given)

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reader"]
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
    joined.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    joined.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return joined


def _pairs(settings: list[str], option: str) -> list[tuple[str, str]]:
    if odd := [setting for setting in settings if "=" not in setting]:
        raise JaxsynthError(f"{option} takes NAME=VALUE, not {odd[0]!r}.")
    return [(name.strip(), value.strip()) for name, _, value in (setting.rpartition("=") for setting in settings)]


def by_symbol(text: str, option: str) -> Any:
    """One value for all symbols, or KO=0.05,PEP=0.03."""
    return dict(_pairs(text.split(","), option)) if "=" in text else text


def model_options(settings: list[str]) -> dict[str, Any]:
    """Values are numbers, true or false, or words."""

    def value(text: str) -> Any:
        try:
            return json.loads(text.lower())
        except ValueError:
            return text

    return {name: value(text) for name, text in _pairs(settings, "--option")}


def scenario(shocks: list[str], correlations: list[str], volatilities: list[str]) -> list[Any]:
    def shock(symbol: str, size: str, start: str = "0", steps: str = "1") -> Any:
        return js.Shock(symbol, float(size), start=int(start), steps=int(steps))

    def correlation(a: str, b: str, value: str) -> Any:
        return js.Correlation(a, b, float(value))

    def volatility(factor: str, *symbols: str) -> Any:
        return js.Volatility(float(factor), symbols or None)

    changes = []
    kinds: Any = (shock, shocks), (correlation, correlations), (volatility, volatilities)
    for make, text in ((make, text) for make, texts in kinds for text in texts):
        try:
            changes.append(make(*(part.strip() for part in text.split(","))))
        except JaxsynthError:
            raise
        except (TypeError, ValueError):
            raise JaxsynthError(f"--{make.__name__} takes {_FORMS[make.__name__]}, not {text!r}.") from None
    return changes
