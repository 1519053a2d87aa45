import math

import pytest
import torch

from geoprop_ns.anchored import AnchoredGaussians, colour_regulariser
from geoprop_ns.batches import Batches
from geosplat.gaussians import Origin
from geosplat.render import render
from tests.render.test_render import make_camera, make_gaussians

RELIABLE = 30


def anchored(reach=math.inf, unit=1.0):
    gaussians, splat = make_gaussians(50, degree=1), AnchoredGaussians(sh_degree=1)
    origins = torch.tensor([Origin.MEASURED] * 20 + [Origin.ONE_PHOTO] * 10 + [Origin.MAP, Origin.INVENTED] * 10)
    splat.start_from(gaussians, origins.byte(), unit, reach)
    return gaussians, splat


@pytest.mark.parametrize("reach", [0, 3, math.inf])
def test_training_starts_from_exactly_the_given_gaussians(reach):
    gaussians, splat = anchored(reach, unit=0.1)
    torch.testing.assert_close(splat().attributes(), gaussians.attributes())


def test_each_proposal_takes_the_nearest_reliable_gaussian():
    gaussians, splat = anchored(unit=0.01)
    assert torch.equal(splat.anchors, torch.cdist(gaussians.means[RELIABLE:], gaussians.means[:RELIABLE]).argmin(dim=1))


def test_every_attribute_is_its_anchors_plus_a_residual_in_value_and_gradient():
    _, splat = anchored()
    for name, table in splat.table.items():
        table.data += torch.randn(table.shape, generator=torch.Generator().manual_seed(0))
        ours = getattr(splat(), name)
        expected = torch.cat([table[:RELIABLE], table[RELIABLE:] + table[splat.anchors]])
        torch.testing.assert_close(ours, expected)
        torch.testing.assert_close(*(torch.autograd.grad(x.sin().sum(), table) for x in (ours, expected)))


def test_far_proposals_follow_their_anchors_less():
    gaussians, splat = anchored(reach=2, unit=0.5)
    splat.table["features_dc"].data[:RELIABLE] += 1
    distances = (gaussians.means[RELIABLE:] - gaussians.means[splat.anchors]).norm(dim=1)
    torch.testing.assert_close((splat().features_dc - gaussians.features_dc)[RELIABLE:, 0], torch.exp(-distances))


def test_a_batch_has_the_values_and_gradients_of_its_rows():
    _, splat = anchored(reach=2)
    batch = splat.batch(torch.tensor([3, 31, 44]), turn=1, turns=4)
    assert {3, 31, 44, *range(31, 50, 4)} <= set(batch.rows.tolist())
    for name, table in splat.table.items():
        ours, expected = getattr(splat(batch), name), getattr(splat(), name)[batch.rows]
        torch.testing.assert_close(ours, expected)
        sparse, dense = (torch.autograd.grad(x.sin().sum(), table)[0] for x in (ours, expected))
        torch.testing.assert_close(sparse.to_dense(), dense)


def test_a_photos_batch_draws_the_same_picture_from_a_fraction_of_a_large_scene():
    gaussians, splat, camera = make_gaussians(20_000), AnchoredGaussians(sh_degree=0), make_camera(128, 96)
    gaussians.means[:] *= 20
    splat.start_from(gaussians, (torch.arange(20_000) > 15_000).byte() * Origin.INVENTED, 1.0, math.inf)
    batch = Batches(splat).for_photo(0, camera, photos=100)
    assert len(batch.rows) < 10_000
    assert torch.equal(render(splat(batch), camera).rgb, render(splat(), camera).rgb)


def test_the_colour_regulariser_is_the_papers():
    _, splat = anchored()
    batch = splat.batch(torch.tensor([0]), turn=0, turns=1)
    proposals, everything = splat().features_dc[RELIABLE:], splat().features_dc
    expected = 3e-4 * (proposals.mean(0) - everything.mean(0)).square().mean()
    expected += 1e-5 * (proposals.var(0, correction=0) - everything.var(0, correction=0)).square().mean()
    torch.testing.assert_close(colour_regulariser(splat(batch).features_dc, batch), expected, rtol=1e-4, atol=0)
