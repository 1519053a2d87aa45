"""Where bfloat16 pays."""

import torch


def reduced_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    """Autocast to bfloat16 on hardware that computes in it. Elsewhere it would be emulated, and slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and native)
