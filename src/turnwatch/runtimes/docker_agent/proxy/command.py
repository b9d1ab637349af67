"""The command line of `turnwatch proxy`."""

import re

import click

from turnwatch.runtimes.docker_agent.address import Address

_LOOPBACK_ONLY = "the proxy serves plain HTTP, on loopback only"


def _address(context: click.Context, parameter: click.Parameter, text: str) -> Address:
    if parameter.name == "listen" and re.match(r"(http://)?(0\.0\.0\.0|\[::\]):", text):
        raise click.BadParameter(_LOOPBACK_ONLY)
    try:
        return Address.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


@click.command()
@click.argument("url", callback=_address)
@click.option(
    "--listen",
    default="127.0.0.1:8081",
    show_default=True,
    callback=_address,
    metavar="ADDRESS",
    help="A loopback host:port (port 0 picks one), or unix:///path.",
)
def proxy(url: Address, listen: Address) -> None:
    """Stand in for a Docker Agent `serve api`, so that its turns can be seen and cancelled.

    Point the server's clients at the proxy. URL is the server's: host:port, http://host:port or unix:///path.
    """
    import asyncio

    if not listen.is_local or listen.base.startswith("https"):
        raise click.BadParameter(_LOOPBACK_ONLY, param_hint="--listen")
    if listen == url:
        raise click.BadParameter("that is the server's own address", param_hint="--listen")
    try:
        asyncio.run(_serve(url, listen))
    except OSError as error:
        raise click.ClickException(f"cannot listen on {listen}: {error.strerror or error}") from error


async def _serve(upstream: Address, listen: Address) -> None:
    import asyncio
    import signal

    from turnwatch.runtimes.docker_agent.proxy.server import serving

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(upstream, listen) as address:
        click.echo(f"Listening on {address}, for {upstream}")
        await stop.wait()
