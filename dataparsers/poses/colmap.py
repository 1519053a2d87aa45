"""Everything that pycolmap does for us: verifying matches, mapping, and placing one more photo. All of it is seeded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pycolmap
from jaxtyping import Float

from dataparsers.poses.features import match_features
from dataparsers.poses.pairs import Pair
from dataparsers.poses.shot import Block, LensPrior, Shot
from geosplat.lens import Lens

MIN_INLIERS = 15


def verified_matches(a: Shot, b: Shot) -> pycolmap.TwoViewGeometry | None:
    """The matches that one relative pose explains, if there are enough."""
    matches = match_features(a.features, b.features)
    if len(matches) < MIN_INLIERS:
        return None
    options = pycolmap.TwoViewGeometryOptions(min_num_inliers=MIN_INLIERS, use_sampson_refinement=False)
    options.ransac.mergedict({"random_seed": 0, "max_error": _max_error_px(a.prior.lens), "max_num_trials": 2000})
    first, second = (_camera(shot.prior.lens, shot.prior.is_stated) for shot in (a, b))
    with _quiet():
        geometry = pycolmap.estimate_two_view_geometry(
            first, a.features.pixels, second, b.features.pixels, matches, options
        )
    return geometry if len(geometry.inlier_matches) >= MIN_INLIERS else None


def map_blocks(shots: Sequence[Shot], matches: Mapping[Pair, pycolmap.TwoViewGeometry]) -> list[Block]:
    """Incremental structure from motion. The blocks share no shot, and the largest comes first."""
    blocks: list[Block] = []
    with _quiet(), pycolmap.Database.open(":memory:") as database:
        priors = _fill(database, shots, matches)
        remaining = {index for pair in matches for index in pair}
        while len(remaining) >= 2 and (model := _largest_model(database, remaining, priors)):
            blocks.append(_block(model, shots))
            remaining -= {image_id - 1 for image_id in model.reg_image_ids()}
    return sorted(blocks, key=lambda block: -len(block.shots))


def resect(
    pixels: Float[np.ndarray, "n 2"], points: Float[np.ndarray, "n 3"], lens: Lens, find_focal: bool
) -> tuple[Lens, Float[np.ndarray, "4 4"]] | None:
    """The lens and pose of a camera that sees these points at these pixels."""
    if len(pixels) < MIN_INLIERS:
        return None
    estimation = pycolmap.AbsolutePoseEstimationOptions(estimate_focal_length=find_focal)
    estimation.ransac.mergedict({"random_seed": 0, "max_error": _max_error_px(lens)})
    refinement = pycolmap.AbsolutePoseRefinementOptions(refine_focal_length=find_focal)
    camera = _camera(lens, not find_focal)
    with _quiet():
        result = pycolmap.estimate_and_refine_absolute_pose(pixels, points, camera, estimation, refinement)
    if result is None or result["num_inliers"] < MIN_INLIERS:
        return None
    return replace(lens, fx=camera.focal_length_x, fy=camera.focal_length_y), _pose(result["cam_from_world"])


def rays_from_pixels(lens: Lens, pixels: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 3"]:
    """With z equal to 1, and NaN where the lens has no inverse."""
    return np.column_stack([_camera(lens, True).cam_from_img(pixels), np.ones(len(pixels))])


@contextmanager
def _quiet() -> Iterator[None]:
    previous = pycolmap.logging.minloglevel
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = previous


def _camera(lens: Lens, has_focal: bool, camera_id: int = 1) -> pycolmap.Camera:
    if lens.distorts or lens.fx != lens.fy:
        k1, k2, k3 = (*lens.radial, 0, 0, 0)[:3]
        model, params = "FULL_OPENCV", [lens.fx, lens.fy, lens.cx, lens.cy, k1, k2, *lens.tangential, k3, 0, 0, 0]
    else:
        model, params = "SIMPLE_RADIAL", [lens.fx, lens.cx, lens.cy, 0]
    camera = pycolmap.Camera(camera_id=camera_id, model=model, width=lens.width, height=lens.height, params=params)
    camera.has_prior_focal_length = has_focal
    return camera


def _max_error_px(lens: Lens) -> float:
    """It must allow for distortion that is not yet known, which grows with the picture."""
    return max(1.5, max(lens.width, lens.height) / 400)


def _pose(camera_from_world: pycolmap.Rigid3d) -> np.ndarray:
    return np.vstack([camera_from_world.inverse().matrix(), [0, 0, 0, 1]])


def _fill(
    database: pycolmap.Database, shots: Sequence[Shot], matches: Mapping[Pair, pycolmap.TwoViewGeometry]
) -> dict[LensPrior, int]:
    """Images are numbered from 1, in the order of the shots. Returns the number of each camera."""
    priors = {prior: number for number, prior in enumerate(dict.fromkeys(shot.prior for shot in shots), 1)}
    for prior, number in priors.items():
        database.write_camera(_camera(prior.lens, prior.is_stated, number), use_camera_id=True)
    for index, shot in enumerate(shots):
        image = pycolmap.Image(name=str(index), camera_id=priors[shot.prior], image_id=index + 1)
        database.write_image(image, use_image_id=True)
        database.write_keypoints(index + 1, shot.features.pixels.astype(np.float32))
    for (a, b), geometry in matches.items():
        database.write_two_view_geometry(a + 1, b + 1, geometry)
    return priors


def _largest_model(
    database: pycolmap.Database, indices: set[int], priors: Mapping[LensPrior, int]
) -> pycolmap.Reconstruction | None:
    """Stated focal lengths are held here, where they would drift, and refined later against their priors."""
    options = pycolmap.IncrementalPipelineOptions(
        image_names=[str(index) for index in sorted(indices)],
        min_num_matches=MIN_INLIERS,
        min_model_size=2,
        multiple_models=False,
        ignore_watermarks=True,
        extract_colors=False,
        # Threads would change the order of sums, and so the result.
        num_threads=1,
        random_seed=0,
        ba_refine_focal_length=not all(prior.is_stated for prior in priors),
        constant_cameras={number for prior, number in priors.items() if prior.is_calibrated},
        # A start is all that is needed: adjust seldom and briefly.
        ba_global_frames_ratio=1.6,
        ba_global_points_ratio=1.6,
        ba_global_max_refinements=2,
        ba_global_max_num_iterations=20,
        ba_global_function_tolerance=1e-3,
        ba_local_max_refinements=1,
        ba_local_max_num_iterations=8,
        ba_local_function_tolerance=1e-2,
    )
    options.mapper.mergedict({"abs_pose_min_num_inliers": MIN_INLIERS, "init_min_tri_angle": 8.0})
    options.triangulation.ignore_two_view_tracks = False
    models = pycolmap.ReconstructionManager()
    pycolmap.set_random_seed(0)
    pycolmap.IncrementalPipeline(options, database, models).run()
    found = (models.get(index) for index in range(models.size()))
    usable = (model for model in found if model.num_reg_images() >= 2 and model.num_points3D() >= MIN_INLIERS)
    return max(usable, key=lambda model: model.num_reg_images(), default=None)


def _block(model: pycolmap.Reconstruction, shots: Sequence[Shot]) -> Block:
    place_of = {image_id: place for place, image_id in enumerate(sorted(model.reg_image_ids()))}
    lenses = {}
    for image_id in place_of:
        prior, camera = shots[image_id - 1].prior, model.camera(model.image(image_id).camera_id)
        focal_px, k1 = camera.params[[0, 3]].tolist()
        solved = replace(prior.lens, fx=focal_px, fy=focal_px, radial=(k1,))
        lenses[prior] = prior.lens if prior.is_calibrated else solved
    points = [model.point3D(point_id) for point_id in sorted(model.point3D_ids())]
    sightings = sorted(
        (place_of[element.image_id], element.point2D_idx, number)
        for number, point in enumerate(points)
        for element in point.track.elements
    )
    return Block(
        [shots[image_id - 1] for image_id in place_of],
        np.array([_pose(model.image(image_id).cam_from_world()) for image_id in place_of]),
        lenses,
        np.array([point.xyz for point in points]),
        np.array(sightings),
    )
