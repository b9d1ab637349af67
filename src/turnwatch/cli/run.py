"""`turnwatch run`."""

import logging

import click

from turnwatch.cli.common import Unusable, warn


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...]) -> None:
    """Run a headless agent, or an editor's agent (ACP), and show it in turnwatch.

    Output, signals and the exit status pass through. For example:

    \b
      turnwatch run -- codex exec --json "Make the tests pass"
      turnwatch run -- gemini --acp    (in an editor's settings)
    """
    from turnwatch import wrap as headless
    from turnwatch.runtimes.api import Refused
    from turnwatch.wrap.child import exit_as

    logging.basicConfig(format="turnwatch: %(message)s")
    try:
        plan = headless.plan_for(command)
    except Refused as refusal:
        raise Unusable(str(refusal)) from refusal
    try:
        status = headless.run(command, plan)
    except OSError as error:
        warn(f"{command[0]}: {error.strerror}")
        status = 127 if isinstance(error, FileNotFoundError) else 126  # as in a shell
    exit_as(status)
