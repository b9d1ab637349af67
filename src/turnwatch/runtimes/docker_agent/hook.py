"""What Docker Agent runs for each hook: `python -I -S hook.py STATE_FOLDER CONFIG_FOLDER`, as its own child.

Users' drop-in files hold this file's path. A fault ends it with status 1, which the agent ignores.
"""

import os
import sys

if __name__ == "__main__":
    _folder = os.path.dirname(os.path.abspath(__file__))
    sys.path.append(os.path.abspath(f"{_folder}/../../.."))
    from turnwatch.runtimes.hook_files import skip_init

    skip_init("turnwatch.runtimes.docker_agent", _folder)
    from turnwatch.runtimes.docker_agent.addon.events import main

    main(sys.argv[1], sys.argv[2])
