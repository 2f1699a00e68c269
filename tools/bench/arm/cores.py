"""The cores that are emulated, and the files by which a runtime recognises them."""

from dataclasses import dataclass
from pathlib import Path

ARMV8_0 = "fp asimd evtstrm aes pmull sha1 sha2 crc32 cpuid"
ARMV8_2 = ARMV8_0 + " atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"


@dataclass(frozen=True)
class Core:
    qemu_name: str
    mca_name: str  # A Neoverse N1 has the pipeline of an A76. llvm-mca cannot be trusted on in-order cores.
    part_number: int
    features: str
    first_cache_kib: int
    second_cache_kib: int


A57 = Core("cortex-a57", "cortex-a57", 0xD07, ARMV8_0, 32, 2048)
A76 = Core("cortex-a76", "neoverse-n1", 0xD0B, ARMV8_2, 64, 512)
CORE_COUNT = 4


def write_system_files(core: Core, root: Path) -> None:
    """qemu looks for a file under its -L before it takes the host's, so these hide the PC's processor."""
    files: dict[str, object] = dict.fromkeys(["online", "possible", "present"], f"0-{CORE_COUNT - 1}")
    files["kernel_max"] = 255
    caches = [(1, "Data", core.first_cache_kib), (1, "Instruction", 64), (2, "Unified", core.second_cache_kib)]
    descriptions = []
    for number in range(CORE_COUNT):
        own = {
            "cpufreq/cpuinfo_max_freq": 2000000,
            "topology/physical_package_id": 0,
            "topology/core_id": number,
            "topology/core_siblings_list": files["online"],
            "topology/thread_siblings_list": number,
            "topology/thread_siblings": f"{1 << number:x}",
            "regs/identification/midr_el1": f"{0x411F0001 | core.part_number << 4:#018x}",
        }
        for index, (level, kind, kib) in enumerate(caches):
            cache = {"level": level, "type": kind, "size": f"{kib}K", "coherency_line_size": 64}
            cache |= {"shared_cpu_map": f"{1 << number:x}", "shared_cpu_list": number}
            own |= {f"cache/index{index}/{name}": value for name, value in cache.items()}
        files |= {f"cpu{number}/{name}": value for name, value in own.items()}
        descriptions.append(
            f"processor\t: {number}\nFeatures\t: {core.features}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
            f"CPU variant\t: 0x1\nCPU part\t: {core.part_number:#x}\nCPU revision\t: 1\n"
        )
    files = {f"sys/devices/system/cpu/{name}": value for name, value in files.items()}
    for name, value in (files | {"proc/cpuinfo": "\n".join(descriptions)}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{value}\n")
