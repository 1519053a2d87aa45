"""Working images show the world where their cameras say, whatever the lens, orientation or pixel format."""

import cv2
import numpy as np
import pytest
import torch
from nerfstudio.cameras.camera_utils import fisheye624_project
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin

from geosplat.lens import Lens

WIDTH, HEIGHT = 320, 240
K = np.array([[250.0, 0, 155], [0, 256, 124], [0, 0, 1]])
MARKERS = np.array([[-11.0, 8, 0], [12, 6, 0], [1, -9, 0]])
"""Red, green and blue, under a nadir camera 30 units above the origin."""
IN_CAMERA = (MARKERS - (0, 0, 30)) * (1, -1, -1)
ZERO = np.zeros(3)
FISHEYE624 = [0.05, -0.02, 0.01, 0.004, -0.002, 0.001, 0.01, -0.02, 0.004, 0.002, -0.003, 0.001]


def by_opencv(*coefficients):
    return cv2.projectPoints(IN_CAMERA, ZERO, ZERO, K, np.array(coefficients, float))[0][:, 0]


def marker_photo(pixels):
    x, y = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
    spots = [np.exp(-((x - u) ** 2 + (y - v) ** 2) / 16) for u, v in pixels]
    return np.rint(np.dstack(spots) * 255).astype(np.uint8)


def only_photo(site, name, image, entries=(), **save_options):
    site.meta.update(w=WIDTH, h=HEIGHT, fl_x=K[0, 0], fl_y=K[1, 1], cx=K[0, 2], cy=K[1, 2], frames=[], **dict(entries))
    site.add(name, (0, 0, 30))
    site.save(name, image, **save_options)


def marker_error_px(scene):
    (view,) = scene.capture().views
    weights = np.where(view.rgb > 20, view.rgb - 20.0, 0)
    centroids = np.einsum("hwc,hwi->ci", weights, view.camera.pixel_centres()) / weights.sum(axis=(0, 1))[:, None]
    return np.abs(centroids - view.camera.project(scene.frame.scene_from_world(MARKERS))[0]).max()


def tagged(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


LENSES = {
    "pinhole": ({}, by_opencv(0, 0, 0, 0)),
    "barrel": ({"k1": -0.27, "k2": 0.11, "k3": -0.03, "p1": 0.01}, by_opencv(-0.27, 0.11, 0.01, 0, -0.03)),
    "pincushion": ({"distortion_params": [0.2, 0.05, 0.02, 0, 0.01, -0.02]}, by_opencv(0.2, 0.05, 0.01, -0.02, 0.02)),
    "folding": ({"k1": -0.4}, by_opencv(-0.4, 0, 0, 0)),
    "rational": (
        {"camera_model": "FULL_OPENCV", "k1": 0.3, "k4": 0.5, "k5": 0.1, "k6": 0.02},
        by_opencv(0.3, 0, 0, 0, 0, 0.5, 0.1, 0.02),
    ),
    "fisheye": (
        {"camera_model": "OPENCV_FISHEYE", "k1": 0.1, "k2": -0.05, "k3": 0.02, "k4": 0.01},
        cv2.fisheye.projectPoints(IN_CAMERA[None], ZERO, ZERO, K, np.array([0.1, -0.05, 0.02, 0.01]))[0][0],
    ),
    "fisheye624": (
        {"camera_model": "FISHEYE624", "distortion_params": FISHEYE624},
        fisheye624_project(
            torch.tensor(IN_CAMERA[None]), torch.tensor([[250.0, 256, 155, 124, *FISHEYE624]], dtype=torch.float64)
        )[0].numpy(),
    ),
}


@pytest.mark.parametrize("size", [1024, 130])
@pytest.mark.parametrize("lens", LENSES)
def test_undistorted_markers_land_where_the_camera_projects_them(site, lens, size):
    entries, pixels = LENSES[lens]
    only_photo(site, "a.png", marker_photo(pixels), entries)
    scene = site.scene(max_image_size=size)
    assert scene.views[0].camera.width == min(size, WIDTH)
    assert marker_error_px(scene) < 0.1
    np.testing.assert_allclose(scene.views[0].original.lens.pixels_from_rays(IN_CAMERA[:, :2] / 30), pixels, atol=1e-6)


@pytest.mark.parametrize("k1", [-0.2, 0.2])
def test_the_ideal_camera_is_the_widest_that_the_photo_covers(k1):
    camera = Lens(WIDTH, HEIGHT, 250, 256, 155, 124, radial=(k1,)).ideal_camera(np.eye(4))
    rays = camera.unproject(camera.pixel_centres(), np.ones((HEIGHT, WIDTH))).reshape(-1, 3)
    pixels = cv2.projectPoints(rays, ZERO, ZERO, K, np.array([k1, 0, 0, 0]))[0][:, 0]
    assert 0 < min(pixels.min(), ((WIDTH, HEIGHT) - pixels).min()) < 1


def test_a_half_sphere_fisheye_is_cropped_to_120_degrees():
    camera = Lens(300, 300, 300 / np.pi, 300 / np.pi, 150, 150, "fisheye").ideal_camera(np.eye(4))
    assert np.degrees(2 * np.arctan(150 / camera.fx)) == pytest.approx(120)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_reprojects_and_stands_upright(site, orientation, suffix):
    entries, pixels = LENSES["barrel"]
    options = {"quality": 100, "subsampling": 0} if suffix == "jpg" else {}
    only_photo(site, f"a.{suffix}", marker_photo(pixels), entries, exif=tagged(orientation), **options)
    scene = site.scene(max_image_size=200)
    assert marker_error_px(scene) < 0.1

    def top_to_bottom(rgb):
        return np.argsort(np.asarray(rgb).sum(axis=1).argmax(axis=0)).tolist()

    with Image.open(site.folder / f"a.{suffix}") as photo:
        assert top_to_bottom(scene.capture().views[0].rgb) == top_to_bottom(ImageOps.exif_transpose(photo))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(
    ("orientation", "to_stored"), [(5, "TRANSPOSE"), (6, "ROTATE_90"), (7, "TRANSVERSE"), (8, "ROTATE_270")]
)
def test_a_camera_may_describe_the_photo_as_shown(site, orientation, to_stored, suffix):
    stored = Image.fromarray(marker_photo(LENSES["pinhole"][1])).transpose(Image.Transpose[to_stored])
    only_photo(site, f"a.{suffix}", stored, exif=tagged(orientation))
    assert marker_error_px(site.scene()) < 0.1


def test_photos_reduced_after_calibration_get_a_scaled_camera(site):
    only_photo(site, "a.png", Image.fromarray(marker_photo(LENSES["pinhole"][1])).reduce(2))
    scene = site.scene()
    assert marker_error_px(scene) < 0.1
    assert any("scaled" in line for line in scene.found)


@pytest.mark.parametrize("name", ["images/e.png", "images/e.jpg"])
def test_an_image_that_needs_no_change_keeps_its_pixels(site, name):
    site.add(name)
    view = site.scene().capture().views[-1]
    np.testing.assert_array_equal(view.rgb, Image.open(site.folder / name))
    assert view.mask is None


@pytest.mark.parametrize("entries", [{}, {"k1": -0.1}])
def test_reduction_does_not_alias(site, entries):
    stripes = np.broadcast_to(np.arange(WIDTH) % 3 == 0, (HEIGHT, WIDTH)) * np.uint8(255)
    only_photo(site, "a.png", stripes, entries)
    assert np.abs(site.scene(max_image_size=70).capture().views[0].rgb[:, 3:-3] - 85.0).max() <= 3


@pytest.mark.parametrize("lens", ["pinhole", "barrel"])
def test_a_large_jpeg_is_never_decoded_whole(site, monkeypatch, lens):
    entries, pixels = LENSES[lens]
    # Sides that the decoder's factor of eight does not divide.
    large = Image.fromarray(marker_photo(pixels)).resize((2401, 1801), Image.Resampling.BICUBIC)
    only_photo(site, "a.jpg", large, entries, quality=98, subsampling=0)
    widths, load = [], JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load", lambda self: widths.append(self.width) or load(self))
    assert marker_error_px(site.scene(max_image_size=128)) < 0.1
    assert set(widths) == {301}


@pytest.mark.parametrize(("device_type", "size"), [("cpu", (1024, 32)), ("cuda", (1600, 50))])
def test_the_default_size_suits_the_device_and_never_enlarges(site, device_type, size):
    site.add("images/wide.png", size=(3200, 100), w=3200, h=100, fl_x=3000, fl_y=3000, cx=1600, cy=50)
    views = site.scene(device_type=device_type).capture().views
    assert [view.rgb.shape[1::-1] for view in views] == [(64, 48)] * 4 + [size]
    assert views[-1].camera.fx == pytest.approx(3000 * size[0] / 3200)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_grey_and_16_bit_photos_keep_their_tones(site, dtype, channels, suffix):
    levels = np.random.default_rng(0).integers(256, size=(HEIGHT, WIDTH, channels))
    only_photo(site, f"a.{suffix}", np.zeros((1, 1), np.uint8))
    cv2.imwrite(str(site.folder / f"a.{suffix}"), (levels[..., ::-1] * (np.iinfo(dtype).max // 255)).astype(dtype))
    np.testing.assert_array_equal(site.scene().capture().views[0].rgb, np.broadcast_to(levels, (HEIGHT, WIDTH, 3)))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_becomes_a_mask(site, mode):
    rgba = np.full((48, 64, 4), 255, np.uint8)
    rgba[:, :10] = 0
    site.save("images/a.png", Image.fromarray(rgba).convert(mode))
    first, second, *_ = site.scene().capture().views
    np.testing.assert_array_equal(first.mask, rgba[..., 3] > 0)
    assert (first.rgb[first.mask] > 250).all()
    assert second.mask is None


@pytest.mark.parametrize(("name", "white"), [("mask.png", 255), ("mask.png", 1), ("mask.jpg", 255)])
def test_a_mask_follows_its_photo_through_undistortion_and_turning(site, name, white):
    keep = np.ones((HEIGHT, WIDTH), np.uint8)
    keep[21:90, 35:130] = 0
    only_photo(site, "a.png", keep * 200, {"k1": -0.2}, exif=tagged(6))
    site.save(name, keep * white)
    site.frames[0]["mask_path"] = name
    (view,) = site.scene(max_image_size=100).capture().views
    dark = view.rgb[..., 0] < 170
    assert not view.mask[dark].any()
    assert dark.sum() <= (~view.mask).sum() < 1.4 * dark.sum()
