"""A check of .ci/run that ran nothing must say so."""

import os
import shutil
import subprocess


def test_a_check_without_the_acceptance_folder_is_skipped(tmp_path):
    shutil.copytree(".ci", tmp_path / ".ci")
    (tmp_path / "build").mkdir()
    settings = os.environ | {"TERN_ACCEPTANCE": "absent"}
    printed = subprocess.check_output([tmp_path / ".ci/run", "cuda_tuned"], env=settings, text=True)
    assert "==> Skipped: cuda_tuned" in printed
