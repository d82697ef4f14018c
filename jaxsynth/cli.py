"""The command line. JAX and pandas are imported inside the commands, so that help appears at once."""

import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxsynth as js
from jaxsynth import arguments, cluster
from jaxsynth.arguments import ReadOptions, reading
from jaxsynth.errors import JaxsynthError
from jaxsynth.files import check_writable

if TYPE_CHECKING:
    from jaxsynth.engine.model import Model
    from jaxsynth.io.market import Market

app = typer.Typer(
    help="Learn from real prices and volumes, and generate realistic synthetic markets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[str, typer.Argument(metavar="DATA", help="A file of prices, or a folder or glob of them.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by fit.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
KeepHistory = Annotated[bool, typer.Option("--keep-history", help="Also keep the latest real bars in the model file.")]


def _output(what: str) -> Any:
    return typer.Option("--output", "-o", help=what)


def _destination(output: Path, overwrite: bool, *inputs: object) -> Path:
    """Refuse an output that cannot be written, or that would replace one of these inputs."""
    from jaxsynth.io.inputs import check_spares

    check_spares(output, *inputs)
    return check_writable(output, overwrite)


def _periods(market: "Market", model: "Model") -> tuple["Market", "Market"]:
    """The model's training period, and what follows it."""
    first, last = model.training_range
    end = int((market.times <= last).sum())
    return market[market.count_before(first) : end], market[end:]


@app.command()
def demo(
    output: Annotated[Path | None, _output("A new folder for the results. [default: jaxsynth-demo]")] = None,
    steps: Annotated[int, typer.Option(help="Training steps.")] = 800,
    stocks: Annotated[int, typer.Option(help="Simulated stocks.")] = 30,
) -> None:
    """Fit, sample and evaluate on a simulated market. Needs no data."""
    names = (Path("jaxsynth-demo" + (f"-{i}" if i > 1 else "")) for i in itertools.count(1))
    folder = output or next(name for name in names if not name.exists())
    folder.mkdir(parents=True, exist_ok=True)
    saved, table, picture, report = (
        check_writable(folder / name, False)
        for name in ("simulated.model", "paths.parquet", "paths.png", "report.html")
    )
    market = js.simulated_market(stocks, days=40)
    print(f"A simulated market, not real data: {market!r}", flush=True)
    train, test = market.split(0.75)
    model = js.fit(train, steps=steps)
    model.save(saved)
    paths = model.sample(100, days=2)
    paths.save(table)
    figure = paths.plot(market)
    figure.suptitle("Generated paths beside the simulated market that stands in for real data")
    figure.savefig(picture, dpi=110)
    scorecard = js.evaluate(model, test, train=train, paths=48, thorough=False)
    scorecard.save(report)
    print(
        *scorecard.verdict(),
        "",
        f"Model:   {saved}",
        f"Paths:   {table}",
        f"Picture: {picture}",
        f"Report:  {report}",
        sep="\n",
    )


@app.command()
@reading
def inspect(
    data: Data,
    *,
    reader: ReadOptions,
) -> None:
    """Show what is read from DATA, and every repair made."""
    market = reader(data, quiet=True)
    print(f"{data}: {len(market.symbols)} symbols, {len(market):,} bars, {market.times[0]} to {market.times[-1]}")
    print(f"Session: {market.session}\n\n{market.summary().to_string(na_rep='')}\n")
    print("Repairs:" if market.repairs else "No repairs were needed.", *market.repairs, sep="\n  ")


@app.command()
@reading
def fit(
    data: Data,
    output: Annotated[Path, _output("The model file to write.")],
    model: Annotated[
        str, typer.Option(help="comets-sv, comets, difftime, style-transfer, wavelet-gan, garch, bootstrap or gbm.")
    ] = "comets-sv",
    content: Annotated[
        str | None, typer.Option(metavar="DATA", help="High-frequency data, for style-transfer.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Train on the bars that have ended by then.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Training steps. [default: the model's]")] = None,
    seed: Seed = 0,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted fit.")] = False,
    option: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A model option. Repeatable.")] = None,
    keep_history: KeepHistory = False,
    *,
    reader: ReadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Learn a model of DATA. While it trains, it keeps a checkpoint beside the output."""
    output = _destination(output, overwrite, data, content)
    options: dict[str, Any] = arguments.model_options(option or []) | ({} if steps is None else {"steps": steps})
    market = reader(data, until=until)
    from jaxsynth.engine.train import checkpoints

    checkpoint = output.with_name(output.name + ".checkpoint")
    try:
        fitted = js.fit(
            market,
            model,
            content=reader.content(content) if content else None,
            seed=seed,
            checkpoint=checkpoint,
            resume=resume,
            **options,
        )
    except KeyboardInterrupt:
        print("Interrupted. Add --resume to the same command to continue.", file=sys.stderr)
        raise
    fitted.save(output, history=keep_history, overwrite=overwrite)
    checkpoints.remove(checkpoint)
    print(f"Saved {output}: {fitted!r}")


@app.command()
@reading
def update(
    model: ModelFile,
    data: Data,
    output: Annotated[Path, _output("The model file to write. With --overwrite it may be MODEL.")],
    keep_history: KeepHistory = False,
    *,
    reader: ReadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Carry MODEL on to the end of DATA, without training it again."""
    output = _destination(output, overwrite, data)
    loaded = js.load(model)
    later = loaded.updated(reader(data, session=loaded.session))
    later.save(output, history=keep_history, overwrite=overwrite)
    print(f"Saved {output}, whose paths start after {later.history.times[-1]}: {later!r}")


@app.command()
@reading
def guide(
    diffusion: Annotated[Path, typer.Argument(metavar="DIFFUSION", help="A difftime model.")],
    gan: Annotated[Path, typer.Argument(metavar="GAN", help="A comets-sv or comets model.")],
    data: Data,
    output: Annotated[Path, _output("The guided model's file.")],
    weight: Annotated[float | None, typer.Option(help="Negative for counterfactuals. [default: calibrated]")] = None,
    mode: Annotated[str, typer.Option(help="denoised or noisy.")] = "denoised",
    tune: Annotated[bool, typer.Option(help="Fit the critic's correlation head to this diffusion.")] = True,
    seed: Seed = 0,
    *,
    reader: ReadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Steer DIFFUSION with the critic of GAN. Only the diffusion's training period of DATA is used."""
    output = _destination(output, overwrite, diffusion, gan, data)
    plain = js.load(diffusion)
    end = plain.session.ends(plain.history.as_times(plain.training_range[1:]))[0]
    train = _periods(reader(data, session=plain.session, until=end), plain)[0]
    guided = plain.guided(js.load(gan), train=train, weight=weight, mode=mode, tune=tune, seed=seed)  # type: ignore[arg-type]
    guided.save(output, overwrite=overwrite)
    assert guided.guidance is not None
    if len(guided.guidance.tried):
        print(f"Errors on held-out windows:\n{guided.guidance.tried.to_string()}")
    print(f"Saved {output}, with weight {guided.guidance.weight:g}: {guided!r}")


@app.command()
@reading
def sample(
    model: ModelFile,
    output: Annotated[Path, _output("A .parquet or .csv file, or a .zarr store.")],
    paths: Annotated[int, typer.Option(help="The number of paths.")],
    days: Annotated[int | None, typer.Option(help="End at this many coming closes.")] = None,
    steps: Annotated[int | None, typer.Option(help="Or make this many bars.")] = None,
    history: Annotated[
        str | None, typer.Option(metavar="DATA", help="What to continue. [default: the training data]")
    ] = None,
    seed: Seed = 0,
    first_path: Annotated[int, typer.Option(help="The first path's number, to make a range again.")] = 0,
    rate: Annotated[
        str | None, typer.Option(help="Expected growth a year, or KO=0.05,PEP=0.03. [default: 0, martingales]")
    ] = None,
    drift: Annotated[
        str | None, typer.Option(help="In its place, a log return a year; historical; or one for each symbol.")
    ] = None,
    shock: Annotated[list[str] | None, arguments.change("shock", "A log move, such as KO,-0.05,60,30.")] = None,
    correlation: Annotated[
        list[str] | None, arguments.change("correlation", "A pair's correlation: KO,PEP,-0.5.")
    ] = None,
    volatility: Annotated[list[str] | None, arguments.change("volatility", "A factor on volatility.")] = None,
    precision: Annotated[str, typer.Option(help="auto or float32.")] = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted job.")] = False,
    part: Annotated[int | None, typer.Option(help="Paths in a part; several parts make a folder of files.")] = None,
    coordinator: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Share the paths among processes; auto on Slurm or a TPU pod."),
    ] = None,
    processes: Annotated[int | None, typer.Option(help="With HOST:PORT, the number of processes.")] = None,
    process_id: Annotated[int | None, typer.Option(help="With HOST:PORT, this one's number, from 0.")] = None,
    *,
    reader: ReadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Generate paths from MODEL and write them, in bounded memory."""
    cluster.join(coordinator, processes, process_id)
    from jaxsynth.io.inputs import check_spares

    check_spares(output, model, history)
    loaded = js.load(model)
    options: dict[str, Any] = {
        "days": days,
        "steps": steps,
        "seed": seed,
        "first_path": first_path,
        "precision": precision,
        "scenario": arguments.scenario(shock or [], correlation or [], volatility or []),
    }
    if history is not None:
        options["history"] = reader(history, session=loaded.session)
    growth = {"rate": rate, "drift": drift}
    options |= {name: arguments.by_symbol(text, f"--{name}") for name, text in growth.items() if text is not None}
    try:
        written = loaded.write(output, paths, overwrite=overwrite, resume=resume, part=part, **options)
    except KeyboardInterrupt:
        print("Interrupted. Add --resume to the same command to continue.", file=sys.stderr)
        raise
    print(f"Wrote {len(js.local_range(paths)):,} paths to {written}")


@app.command()
@reading
def evaluate(
    model: ModelFile,
    data: Data,
    output: Annotated[Path, _output("The report: .html, or .json.")],
    beside: Annotated[
        list[Path] | None, typer.Option(metavar="MODEL", help="Another model to score. Repeatable.")
    ] = None,
    seed: Seed = 0,
    quick: Annotated[bool, typer.Option("--quick", help="Skip one-day VaR, the daily facts and detection.")] = False,
    *,
    reader: ReadOptions,
    overwrite: Overwrite = False,
) -> None:
    """Score MODEL beside GARCH and the bootstrap. DATA is split where the model's training ended."""
    from jaxsynth.evaluation.scorecard import check_format

    check_format(_destination(output, overwrite, model, data, *(beside or [])))
    models = [js.load(path) for path in [model, *(beside or [])]]
    train, test = _periods(reader(data, session=models[0].session), models[0])
    first, last = models[0].training_range
    if not len(train) or not len(test):
        raise JaxsynthError(
            f"{data} must hold the training period, {first} to {last}, and later bars to test on. "
            "Fit with --until to leave some."
        )
    scorecard = js.evaluate(models, test, train=train, seed=seed, thorough=not quick)
    scorecard.save(output, overwrite=overwrite)
    print(f"{scorecard!r}\n\nReport: {output}")


def _version(asked: bool) -> None:
    if asked:
        print(f"jaxsynth {js.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except (JaxsynthError, OSError) as error:
        sys.exit(f"Error: {error}")
