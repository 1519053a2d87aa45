import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from geosplat.camera import Camera
from geosplat.gaussians import Gaussians
from geosplat.render import render, usable_device
from geosplat.render.cpu import backend
from geosplat.render.cpu import layout as at
from geosplat.render.cpu.projection import project
from tests.render import reference

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


def make_camera(width=67, height=45, orthographic=False):
    camera = Camera.looking_at(
        np.zeros(3), np.array([1.0, -3.0, 2.0]), width=width, height=height, focal_px=18.0 if orthographic else 60.0
    )
    return replace(camera, fy=camera.fy * 1.1, cx=camera.cx + 2.3, orthographic=orthographic)


def make_gaussians(count=150, degree=0, seed=0):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(count, *shape, generator=generator)

    rest = 0.3 * normal((degree + 1) ** 2 - 1, 3)
    return Gaussians(normal(3), 0.7 * normal(3) - 2.3, 2 * normal(4), 2 * normal(1), 1.5 * normal(3), rest)


def stacked(rendering):
    planes = [rendering.rgb, rendering.alpha[..., None], rendering.weighted_depth[..., None], rendering.extras]
    return torch.cat(planes, dim=-1)


def draw(gaussians, camera, device="cpu", oracle=False, extras=None):
    """The stacked image, and the gradients of a fixed random functional of it."""
    generator = torch.Generator().manual_seed(1)
    weights = torch.randn(camera.height, camera.width, 9, generator=generator)
    extras = torch.randn(len(gaussians), 4, generator=generator) if extras is None else extras

    def leaf(tensor):
        return tensor.to(device, torch.float64 if oracle else torch.float32).clone().requires_grad_()

    gaussians, background, extras = gaussians.map(leaf), leaf(torch.tensor([0.2, 0.5, 0.9])), leaf(extras)
    if oracle:
        image, _ = reference.render(gaussians, camera, background, extras)
    else:
        image = stacked(render(gaussians, camera, background=background, extras=extras))
    (image * weights.to(device)).sum().backward()
    leaves = {**gaussians.attributes(), "background": background, "extras": extras}
    gradients = {name: torch.zeros_like(x) if x.grad is None else x.grad for name, x in leaves.items()}
    return image.detach().cpu().double(), {name: gradient.cpu().double() for name, gradient in gradients.items()}


def assert_matches_reference(gaussians, camera, device, tolerance=2e-4):
    # In float32 an alpha can fall on the other side of 1/255, which norms forgive. gsplat also cuts each Gaussian off
    # at the tile beyond 3 sigma, where alpha may still be 0.011.
    tolerance = tolerance if device == "cpu" else 3e-2
    image, gradients = draw(gaussians, camera, device)
    true_image, true_gradients = draw(gaussians, camera, oracle=True)
    assert (image - true_image).norm() <= tolerance * true_image.norm()
    for name, truth in true_gradients.items():
        assert (gradients[name] - truth).norm() <= 5 * tolerance * truth.norm(), name


@pytest.mark.parametrize("orthographic", [False, True])
@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_values_and_gradients_match_the_reference(device, orthographic, degree):
    assert_matches_reference(make_gaussians(degree=degree, seed=degree), make_camera(orthographic=orthographic), device)


@pytest.mark.parametrize("size", [(1, 1), (3, 70), (33, 31), (64, 32), (97, 5)])
def test_any_image_size(device, size):
    assert_matches_reference(make_gaussians(), make_camera(*size), device)


@pytest.mark.parametrize("count", [1, 15, 16, 17])
def test_any_number_of_gaussians(device, count):
    assert_matches_reference(make_gaussians(count), make_camera(), device)


def test_opaque_layers_end_a_pixel_as_in_gsplat(device):
    gaussians = make_gaussians(600)
    opaque = replace(gaussians, opacities=gaussians.opacities + 6, scales=gaussians.scales + 2)
    assert_matches_reference(opaque, make_camera(40, 36), device)


@pytest.mark.parametrize(
    "attribute, value",
    [
        pytest.param("scales", [6.0, 7.0, 5.0], id="huge"),
        pytest.param("scales", [2.0, -12.0, -14.0], id="needle"),
        pytest.param("scales", [-40.0, -40.0, -40.0], id="point"),
        pytest.param("means", [2.0, -6.0, 4.0], id="behind"),
        pytest.param("means", [40.0, 12.0, 0.0], id="off-screen"),
        pytest.param("opacities", [-30.0], id="transparent"),
    ],
)
def test_extreme_gaussians(device, attribute, value):
    gaussians = make_gaussians(40)
    getattr(gaussians, attribute)[:3] = torch.tensor(value)
    assert_matches_reference(gaussians, make_camera(), device, tolerance=1e-3)


def test_a_large_gaussian_reaches_in_from_beyond_the_clamped_field_of_view(device):
    gaussians, camera = make_gaussians(2), make_camera()
    gaussians.means[:] = torch.tensor(camera.unproject(np.array([[-30.0, 20], [30, 70]]), np.array([3.0, 4])))
    gaussians.scales[:] += 2.5
    assert render(gaussians, camera).alpha.max() > 0.1
    assert_matches_reference(gaussians, camera, device)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_gaussians_are_left_out(device, value):
    gaussians, camera = make_gaussians(46, degree=1), make_camera()
    gaussians.means[:6] *= 0.1
    for row, attribute in enumerate(gaussians.attributes().values()):
        attribute[row].view(-1)[0] = value
    image, gradients = draw(gaussians, camera, device, extras=torch.ones(46, 4))
    clean_image, clean_gradients = draw(gaussians[6:], camera, device, extras=torch.ones(40, 4))
    torch.testing.assert_close(image, clean_image)
    for name in gaussians.attributes():
        assert not gradients[name][:6].any()
        torch.testing.assert_close(gradients[name][6:], clean_gradients[name], rtol=1e-3, atol=1e-3)


def test_an_empty_scene_shows_the_background(device):
    image, gradients = draw(make_gaussians(0), make_camera(), device)
    torch.testing.assert_close(image, torch.tensor([0.2, 0.5, 0.9, 0, 0, 0, 0, 0, 0]).double().expand_as(image))
    assert gradients["means"].shape == (0, 3)


def test_depth_is_that_of_the_surface_however_faint(device):
    gaussians, camera = make_gaussians(1), make_camera()
    gaussians.means[:] = 0
    rendering = render(gaussians.map(lambda x: x.to(device)), camera)
    drawn = rendering.alpha > 0
    assert drawn.any() and not rendering.depth[~drawn].any()
    np.testing.assert_allclose(rendering.depth[drawn].cpu(), np.linalg.norm(camera.position), rtol=1e-4)


def test_a_lower_degree_ignores_the_higher_harmonics(device):
    gaussians = make_gaussians(degree=3).map(lambda x: x.to(device))
    truncated = replace(gaussians, features_rest=gaussians.features_rest[:, :3])
    assert torch.equal(render(gaussians, make_camera(), sh_degree=1).rgb, render(truncated, make_camera()).rgb)


def test_centres_get_the_screen_space_gradient(device):
    gaussians, camera = make_gaussians(), make_camera()
    ours = render(gaussians.map(lambda x: x.to(device).clone().requires_grad_()), camera)
    ours.centres_px.retain_grad()
    ours.rgb.square().sum().backward()
    exact = gaussians.map(lambda x: x.double().requires_grad_())
    image, centres = reference.render(exact, camera, torch.zeros(3), torch.zeros(len(exact), 0))
    truth = torch.autograd.grad(image[..., :3].square().sum(), centres)[0][ours.gaussian_ids.cpu()]
    assert (ours.centres_px.grad.cpu() - truth).norm() < (1e-3 if device == "cpu" else 0.1) * truth.norm()


@pytest.mark.parametrize("orthographic", [False, True])
def test_projection_and_harmonics_match_gsplat(orthographic):
    gaussians, camera = make_gaussians(500, degree=3), make_camera(orthographic=orthographic)
    cloud = at.Cloud(*(attribute.numpy() for attribute in gaussians.attributes().values()))
    splats = project(cloud, at.Lens.of(camera), 15, np.arange(500, dtype=np.int32))
    drawn = splats.view(np.int32)[:, at.BLOCKS_X] != at.NOT_DRAWN
    exact, splats = gaussians.map(torch.Tensor.double)[torch.tensor(drawn)], splats[drawn]
    centres, depths, conics = reference.project(exact, camera)
    p, q, r = splats[:, [at.P, at.Q, at.R]].T * np.sqrt(2 * np.log(2))
    assert drawn.sum() > 300
    np.testing.assert_allclose(splats[:, :2], centres, atol=1e-3)
    np.testing.assert_allclose(splats[:, at.DEPTH], depths, rtol=1e-5)
    np.testing.assert_allclose(np.column_stack([p * p, p * q, q * q + r * r]), conics, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(splats[:, at.RED : at.DEPTH], reference.colours(exact, camera), atol=1e-5)


def test_the_number_of_workers_does_not_change_a_bit(monkeypatch):
    results = []
    for workers in (1, 2, 7):
        monkeypatch.setattr(backend, "worker_count", lambda workers=workers: workers)
        results.append(draw(make_gaussians(3000, degree=1), make_camera(150, 100)))
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


def render_from_three_threads():
    gaussians, camera = make_gaussians(3000), make_camera(150, 100)
    expected = render(gaussians, camera).rgb
    with ThreadPoolExecutor(3) as pool:
        return all(pool.map(lambda _: torch.equal(render(gaussians, camera).rgb, expected), range(60)))


def test_threads_may_render_at_once_even_on_the_fallback_threading_layer(monkeypatch):
    monkeypatch.setenv("NUMBA_THREADING_LAYER", "workqueue")
    script = "from tests.render.test_render import *; assert render_from_three_threads()"
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], timeout=300).returncode == 0


def test_a_frame_cancelled_at_any_line_leaves_the_renderer_usable():
    gaussians, camera = make_gaussians(), make_camera()
    expected = render(gaussians, camera).rgb

    def cancelled_at(line):
        lines = iter(range(line))

        def tracer(frame, event, argument):
            if event == "line" and "geosplat" in frame.f_code.co_filename and next(lines, None) is None:
                raise InterruptedError
            return tracer

        sys.settrace(tracer)
        try:
            render(gaussians, camera)
        except InterruptedError:
            return True
        finally:
            sys.settrace(None)
        return False

    line = 0
    with ThreadPoolExecutor(1) as other_thread:
        while cancelled_at(line):
            assert torch.equal(other_thread.submit(render, gaussians, camera).result(timeout=60).rgb, expected)
            line += 1
    assert line > 20


def test_wrong_shapes_are_refused_before_a_kernel_reads_them():
    gaussians = make_gaussians()
    with pytest.raises(ValueError, match="quats"):
        render(replace(gaussians, quats=gaussians.quats[:-1]), make_camera())


def test_a_gpu_without_nvcc_is_explained_in_one_line(monkeypatch, capsys):
    from geosplat.render import cuda

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    monkeypatch.setattr(cuda, "why_unusable", cuda.why_unusable.__wrapped__)
    monkeypatch.setenv("PATH", "")
    assert usable_device("cuda") == "cpu"
    (line,) = capsys.readouterr().out.splitlines()
    assert "nvcc" in line
