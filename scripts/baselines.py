"""Writes agent/signatures/baselines/ from the drivers' sources.

Usage: baselines.py NVIDIA_SOURCE LINUX_SOURCE...

NVIDIA_SOURCE is a copy of open-gpu-kernel-modules. Each LINUX_SOURCE is a kernel's tree; give an old and a new one.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each baseline's sources, below a kernel's tree. `common` is what the kernel's core logs under any driver's name.
LINUX = {
    "xe": ["drivers/gpu/drm/xe/**/*.c"],
    "i915": ["drivers/gpu/drm/i915/**/*.c"],
    "amdgpu": ["drivers/gpu/drm/amd/**/*.c"],
    "mlx5_core": ["drivers/net/ethernet/mellanox/mlx5/core/**/*.c"],
    "common": [
        *(f"drivers/pci/{name}.c" for name in ["iov", "pci", "probe", "rebar", "setup-bus", "setup-res", "vgaarb"]),
        "drivers/pci/pcie/aspm.c",
        "drivers/pci/pcie/ptm.c",
        "drivers/gpu/drm/drm_*.c",
        "drivers/iommu/iommu.c",
        "drivers/vfio/pci/*.c",
        "sound/**/hda_intel.c",
        "sound/hda/controllers/intel.c",
    ],
}
# The macros that log for a device at the level `info`, each with the text that it puts before the format.
MACROS = {
    r"(?:dev|drm|pci|netdev|gt|xe|xe_gt|xe_tile|mlx5_core)_info(?:_once|_ratelimited|_rl)?": "",
    r"xe_(?:gt_|tile_)?sriov_info": "*F: *",
    r"guc_info": "GUC: ",
    r"huc_info": "HuC: ",
    r"esw_info": "E-Switch: ",
    r"vgaarb_info": "vgaarb: ",
}
# NVIDIA's driver gives the kernel one level for all its messages, so the harmless ones are told by their first words.
NVIDIA_HARMLESS = re.compile(
    r"(NVRM: )?(GPU at |GPU Board Serial|Persistence mode is deprecated|Adapter now|(Beginning|Ending|End) |"
    r"(Disabling )?RTD3|FSP has|Found \w+ kernel|Loading GSP|Starting to boot|Aux Power)"
)
# Drivers log trouble at the level `info` too.
TROUBLE = re.compile(
    r"fail|err(or)?\b|time[ d]*out|\bhang|hung|reset|(?<!de)fault|invalid|unable|can ?not|n't|could not|wrong|bad|"
    r"corrupt|recover|poison|wedg|stuck|lost|mismatch|unexpected|unknown|exceed|overflow|illegal|abort|retir|dump|"
    r"correctable|throttl|\bdown\b|not (ready|respond|found|idle|enough|set in)|giving up|no space|broken|warn|retry|"
    r"\* detected|subblock|\b[sd]ed\b|^mca |pci_channel|(?<!successfully)!|must be|terminated|truncated|blocked|"
    r"incorrect|conflict|to eeprom",
    re.IGNORECASE,
)
# A line of a table that a driver prints only when it is being debugged.
TABLE_ROW = re.compile(r"^\S+(\s+= \S+|\{.*\})?$")
LITERALS = r'((?:"(?:[^"\\]|\\.)*"\s*)+)[,)]'
CONVERSION = re.compile(r"%(?:\*?\d*p[A-Za-z]*\d*|[-+ #0-9.*]*(?:hh|h|ll|l|z)?[diuxXsc])")
# What the agent takes off a message before it compares.
TAG = re.compile(r"^(?:\s+|\[drm\] |amdgpu: |Tile\*: |GT\*: |NVRM: )+")
FEWEST_LETTERS = 6


def formats(text: str, macro: str) -> Iterator[str]:
    """The format of each call of the macro, which may have one argument before it."""
    for call in re.finditer(rf'\b{macro}\((?:[^";]*?,\s*)?{LITERALS}', text):
        yield "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', call[1]))


def patterns(prefix: str, source: str) -> Iterator[str]:
    """The format with `*` for each conversion, unless it tells of trouble or would match too much."""
    for resource in ["[mem *]", "[io *]", "[bus *]"]:
        text = source.removesuffix(r"\n").replace(r"\"", '"').replace("%pR", resource)
        text = TAG.sub("", CONVERSION.sub("*", text).replace("%%", "%")).strip()
        is_specific = len(re.findall("[A-Za-z]", text)) >= FEWEST_LETTERS or resource in text
        if is_specific and "\\" not in text and not TROUBLE.search(text) and not TABLE_ROW.match(text):
            yield re.sub(r"\*+", "*", prefix + text)


def read(root: Path, globs: list[str]) -> Iterator[str]:
    for path in (path for glob in globs for path in root.glob(glob)):
        if not {"selftests", "tests", "gvt"} & set(path.relative_to(root).parts):
            yield path.read_text(errors="replace")


def linux_patterns(root: Path, globs: list[str]) -> Iterator[str]:
    for text in read(root, globs):
        for macro, prefix in MACROS.items():
            for found in formats(text, macro):
                yield from patterns(prefix, found)
        # xe joins this format from two, and leaves out a build number of 0.
        if "#define print_uc_fw_version" in text:
            yield "Using * firmware from * version *.*.*"


def nvidia_patterns(root: Path) -> Iterator[str]:
    # NV_PRINTF puts the name of its caller first.
    macros = {r"NV_PRINTF(?=\(LEVEL_NOTICE)": "*: ", "(?:nv_printf|portDbgPrintf)": ""}
    for text in read(root, ["kernel-open/nvidia/*.c", "src/nvidia/**/*.c"]):
        for macro, prefix in macros.items():
            for found in filter(NVIDIA_HARMLESS.match, formats(text, macro)):
                yield from patterns(prefix, found)
    # This format takes all of its words from its argument.
    yield "loading NVIDIA UNIX *"


def write(name: str, origin: str, found: set[str]) -> None:
    lines = sorted(found)
    if not lines:
        sys.exit(f"no message of {name} was found; check the paths")
    heading = f"# Made by scripts/baselines.py from the informational messages in {origin}."
    folder = Path(__file__).parent.parent / "agent/signatures/baselines"
    (folder / f"{name}.txt").write_text("\n".join([heading, *lines, ""]))


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    nvidia, *kernels = map(Path, sys.argv[1:])
    write("nvidia", "NVIDIA's open GPU kernel modules", set(nvidia_patterns(nvidia)))
    for name, globs in LINUX.items():
        write(name, "Linux", {found for kernel in kernels for found in linux_patterns(kernel, globs)})


if __name__ == "__main__":
    main()
