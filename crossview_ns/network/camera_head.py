"""VGGT's camera head, which refines nine numbers for each photo from its camera token."""

from jaxtyping import Float
from torch import Tensor, nn, zeros
from torch.nn.functional import layer_norm

from crossview_ns.network.layers import Block, Mlp
from crossview_ns.network.sizes import NetworkSize

POSE_NUMBERS = 9
"""Translation, quaternion in xyzw order, and the vertical and horizontal fields of view in radians."""


class CameraHead(nn.Module):
    def __init__(self, size: NetworkSize) -> None:
        super().__init__()
        width = 2 * size.width
        self.iterations = size.camera_iterations
        self.empty_pose_tokens = nn.Parameter(zeros(1, 1, POSE_NUMBERS))
        self.trunk = nn.Sequential(*(Block(width, size.camera_heads) for _ in range(size.camera_blocks)))
        self.token_norm, self.trunk_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.embed_pose = nn.Linear(POSE_NUMBERS, width)
        self.poseLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 3 * width))
        self.pose_branch = Mlp(width, width // 2, POSE_NUMBERS)

    def forward(self, last_round: Float[Tensor, "photos tokens twice_width"]) -> Float[Tensor, "photos 9"]:
        tokens = self.token_norm(last_round[None, :, 0])
        normalised = layer_norm(tokens, tokens.shape[-1:], eps=1e-6)
        estimate = tokens.new_zeros(())
        for iteration in range(self.iterations):
            so_far = estimate.detach() if iteration else self.empty_pose_tokens
            shift, scale, gate = self.poseLN_modulation(self.embed_pose(so_far)).chunk(3, dim=-1)
            modulated = tokens + gate * (normalised * (1 + scale) + shift)
            estimate = estimate.detach() + self.pose_branch(self.trunk_norm(self.trunk(modulated)))
        return estimate[0]
