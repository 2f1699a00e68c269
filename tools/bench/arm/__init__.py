"""tern beside its peers on emulated Arm cores. Run it from tools/bench, as `python -m arm`."""
