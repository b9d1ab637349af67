"""The extension masks nothing that turnwatch keeps: that would hide part of a command, or change an answer."""

import json
import shutil
import subprocess

import pytest

from turnwatch.core.secrets import mask
from turnwatch.runtimes.pi.install import Extension

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="the extension runs in node")

BODY = "Ab1Cd2Ef3Gh4Ij5Kl6Mn7Op8Qr9St0Uv1Wx2Yz3a"
PREFIXES = ("sk-ant-", "ghp_", "github_pat_", "glpat-", "xoxb-", "hf_", "npm_", "AIza", "Bearer ")
KEYS = [*(prefix + BODY for prefix in PREFIXES), "AKIAQ2W3E4R5T6Y7U2I3", f"eyJ{BODY}.eyJ{BODY}.{BODY}"]
NAMES = [
    "rm -r hf_training_data_backups",
    "npm_config_ignore_scripts=false npm ci",
    "rm -r my-sk-learn-experiments-2026",
    "rm sk-learn.results.backup.tar",
]


def test_it_masks_keys_as_turnwatch_does_and_keeps_names(tmp_path):
    secret = [f"{lead}{key}. Next" for key in KEYS for lead in ("", "use ", "a\n-")]
    script = tmp_path / "extension.mjs"
    source = Extension().install()[0].content
    script.write_text(f"{source}\nconsole.log(JSON.stringify({json.dumps(NAMES + secret)}.map(mask)));")
    masked = json.loads(subprocess.run(["node", script], capture_output=True, check=True).stdout)
    assert masked == NAMES + [mask(text) for text in secret]
    assert all("[masked]" in text for text in masked[len(NAMES) :])
