"""Makes the Python that runs this use hostjit from the source tree, entry points included."""

import re
import sysconfig
import tomllib
from pathlib import Path

root = Path(__file__).resolve().parents[1]
site = Path(sysconfig.get_path("purelib"))
settings = tomllib.loads((root / "pyproject.toml").read_text())
source = settings["tool"]["scikit-build"]["metadata"]["version"]
version = re.findall(source["regex"], (root / source["input"]).read_text())[0]

(site / "hostjit.pth").write_text(f"{root / 'python'}\n")
metadata = site / f"hostjit-{version}.dist-info"
metadata.mkdir(exist_ok=True)
(metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: hostjit\nVersion: {version}\n")
with (metadata / "entry_points.txt").open("w") as file:
    for group, entries in settings["project"]["entry-points"].items():
        print(
            f"[{group}]", *(f"{name} = {it}" for name, it in entries.items()), sep="\n", file=file
        )
