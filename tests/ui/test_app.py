import json
import time

from tests.support.native import alive, append, header, line, spool
from tests.ui.agents import working


async def test_an_alert_runs_the_users_command_once(opened, configure, home):
    configure(f'[notifications]\ncommand = ["tee", "-a", "{home}/alerts"]')
    path = working("alpha")
    async with opened() as operator:
        await operator.sees("● working")
        append(path, line("request_opened", request="r", text="rm -r build", time=time.time()))
        await operator.sees("alpha needs you: approve rm -r build")
        await operator.until(lambda: (home / "alerts").exists() and (home / "alerts").read_text())
    assert json.loads((home / "alerts").read_text())["kind"] == "waiting"


async def test_the_selection_waits_for_a_session_whose_state_is_known(opened):
    lost = spool("lost", header("lost"), line("prompt", text="go", time=time.time() - 3 * 86400))
    async with opened(lost.parent) as operator:
        await operator.until(lambda: operator.selected and operator.selected.state == "unknown")
        spool("asks", header("asks", **alive()), line("prompt"), line("request_opened", request="r"))
        await operator.until(lambda: operator.selected.id == "asks")
