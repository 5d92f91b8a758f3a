"""Print the torch that the set-up scripts ask pip for: the installed one, if it is new enough."""

import argparse
import configparser
import re
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# The version that the tests and figures are made with. A pin does not choose the build: pip takes
# a CPU build only where its index has one. On Linux, PyPI's is a CUDA build of several GB.
TESTED = "2.13.0"


def release_of(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def oldest_allowed(extras: list[str]) -> list[int]:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lists = [setup["options"]["install_requires"]]
    lists += [setup["options.extras_require"][extra] for extra in extras]
    return max(map(release_of, re.findall(r"^torch>=(.*)", "\n".join(lists), re.M)))


def installed_torch(extras: list[str]) -> metadata.Distribution | None:
    """Return this interpreter's torch, unless it is too old for espsched or one of the extras."""
    try:
        torch = metadata.distribution("torch")
    except metadata.PackageNotFoundError:
        return None
    return torch if release_of(torch.version) >= oldest_allowed(extras) else None


def share(torch: metadata.Distribution, venv: Path) -> None:
    """Let a new environment import from the directory that holds `torch`, after its own.

    venv's --system-site-packages cannot do that for a torch that is in another virtual environment.
    """
    places = dict.fromkeys(("base", "platbase"), str(venv))
    scheme = "venv" if "venv" in sysconfig.get_scheme_names() else "posix_prefix"
    packages = Path(sysconfig.get_path("purelib", scheme, places))
    # This clone comes first, or an espsched that is installed beside that torch would be used.
    (packages / "shared-torch.pth").write_text(f"{ROOT}\n{torch.locate_file('')}\n")
    print(f"Using torch {torch.version} from {torch.locate_file('')}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    text = "Instead, let this new virtual environment use the installed torch."
    parser.add_argument("--share-with", metavar="VENV", type=Path, help=text)
    parser.add_argument("extras", nargs="?", default="plot", metavar="EXTRA[,EXTRA...]")
    args = parser.parse_args()
    venv, torch = args.share_with, installed_torch(args.extras.split(","))
    if venv:
        if torch:
            share(torch, venv)
    elif torch:
        print(f"torch=={torch.version}")
    else:
        print(f"Installing torch {TESTED}, which may be a download of several GB", file=sys.stderr)
        print(f"torch=={TESTED}")


if __name__ == "__main__":
    main()
