"""From Gaussians to splats and back, sixteen at a time: activation, projection and colour."""

import math
from typing import NamedTuple

import numpy as np
from numba import prange

from geosplat.gaussians import SH_DC
from geosplat.lanes import (
    WIDTH,
    Ints,
    Lanes,
    Mask,
    Vec3,
    clamp,
    dot,
    exp,
    floor,
    gather,
    is_finite,
    log,
    maximum,
    reinterpret,
    rows_from,
    scatter,
    sqrt,
    store,
    to_floats,
    to_ints,
    where,
)
from geosplat.parallel import inline, kernel, routine
from geosplat.render.cpu import layout as at
from geosplat.render.cpu.harmonics import harmonic
from geosplat.render.cpu.layout import FAR, MIN_ALPHA, NEAR, SCREEN_BLUR, SPLAT_COLUMNS, Cloud, Lens

_MAX_REACH_SIGMAS = math.sqrt(-2 * math.log(MIN_ALPHA))
_HALF_LOG2_E = 0.5 / math.log(2)
"""Turns half a squared distance in standard deviations into a power of two."""


@inline
def _gather3(array: np.ndarray, offsets: Ints) -> Vec3:
    return gather(array, offsets), gather(array, offsets + 1), gather(array, offsets + 2)


@inline
def _scatter3(array: np.ndarray, offsets: Ints, value: Vec3, drawn: Mask) -> None:
    for axis in range(3):
        scatter(array, offsets + axis, where(drawn, value[axis], 0.0))


@inline
def _times(a: Vec3, b: Vec3) -> Vec3:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def _scaled(s: Lanes, a: Vec3) -> Vec3:
    return s * a[0], s * a[1], s * a[2]


@inline
def _mix(s: Lanes, a: Vec3, t: Lanes, b: Vec3) -> Vec3:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inline
def _plus(a: Vec3, t: Lanes, b: Vec3) -> Vec3:
    return a[0] + t * b[0], a[1] + t * b[1], a[2] + t * b[2]


@inline
def _cross(a: Vec3, b: Vec3) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _rotate(w: Lanes, xyz: Vec3, vector: Vec3) -> Vec3:
    """Turn a vector by a unit quaternion."""
    twist = _cross(xyz, vector)
    return _plus(_plus(vector, w + w, twist), 2.0, _cross(xyz, twist))


class _Centre(NamedTuple):
    """A mean as the camera sees it."""

    offset: Vec3
    depth: Lanes
    zoom: Lanes
    """1 / depth, or 1 for an orthographic camera."""
    x: Lanes
    y: Lanes
    """Image coordinates in focal lengths."""
    lean_x: Lanes
    lean_y: Lanes
    """x and y as the Jacobian takes them: clamped to 1.3 times the field of view, and 0 if orthographic."""


@inline
def _centre(cloud: Cloud, ids: Ints, lens: Lens) -> _Centre:
    mean = _gather3(cloud.means, ids * 3)
    offset = (mean[0] - lens.position[0], mean[1] - lens.position[1], mean[2] - lens.position[2])
    depth = dot(offset, lens.forward)
    perspective = 0.0 if lens.orthographic else 1.0
    zoom = 1.0 / (depth * perspective + (1.0 - perspective))
    x, y = dot(offset, lens.right) * zoom, dot(offset, lens.down) * zoom
    lean_x = clamp(x, (-0.15 * lens.width - lens.cx) / lens.fx, (1.15 * lens.width - lens.cx) / lens.fx)
    lean_y = clamp(y, (-0.15 * lens.height - lens.cy) / lens.fy, (1.15 * lens.height - lens.cy) / lens.fy)
    return _Centre(offset, depth, zoom, x, y, lean_x * perspective, lean_y * perspective)


@inline
def _jacobian(centre: _Centre, lens: Lens) -> tuple[Vec3, Vec3]:
    """How each pixel coordinate changes with a step in the world."""
    zoom_x, zoom_y = centre.zoom * lens.fx, centre.zoom * lens.fy
    return (
        _mix(zoom_x, lens.right, -zoom_x * centre.lean_x, lens.forward),
        _mix(zoom_y, lens.down, -zoom_y * centre.lean_y, lens.forward),
    )


class _Shape(NamedTuple):
    """An activated Gaussian. Its screen covariance is the Gram matrix of `span_x` and `span_y`, plus the blur."""

    w: Lanes
    xyz: Vec3
    inverse_quat_length: Lanes
    sigmas: Vec3
    span_x: Vec3
    span_y: Vec3
    """How far each of its three axes reaches along the image's x and y, in pixels."""


@inline
def _shape(cloud: Cloud, ids: Ints, jacobian_x: Vec3, jacobian_y: Vec3) -> _Shape:
    w, xyz = gather(cloud.quats, ids * 4), _gather3(cloud.quats, ids * 4 + 1)
    inverse_length = 1.0 / sqrt(w * w + dot(xyz, xyz))
    w, xyz = w * inverse_length, _scaled(inverse_length, xyz)
    logs = _gather3(cloud.scales, ids * 3)
    # exp() clamps; adding 0 times the logarithm passes a non-finite one on. Thinner axes would only breed subnormals.
    sigmas = (
        maximum(exp(logs[0]), 1e-10) + 0.0 * logs[0],
        maximum(exp(logs[1]), 1e-10) + 0.0 * logs[1],
        maximum(exp(logs[2]), 1e-10) + 0.0 * logs[2],
    )
    span_x, span_y = _times(sigmas, _rotate(-w, xyz, jacobian_x)), _times(sigmas, _rotate(-w, xyz, jacobian_y))
    return _Shape(w, xyz, inverse_length, sigmas, span_x, span_y)


@inline
def _on_screen(centre: _Centre, reach_x: Lanes, reach_y: Lanes, lens: Lens) -> Mask:
    within_x = abs(centre.x * lens.fx + (lens.cx - lens.width / 2)) < reach_x + lens.width / 2
    within_y = abs(centre.y * lens.fy + (lens.cy - lens.height / 2)) < reach_y + lens.height / 2
    return within_x & within_y & (centre.depth > NEAR) & (centre.depth < FAR)


@routine
def _cull_lanes(cloud: Cloud, lens: Lens, first: int, maybe_seen: np.ndarray) -> None:
    ids = rows_from(first, len(cloud.means))
    centre = _centre(cloud, ids, lens)
    jacobian_x, jacobian_y = _jacobian(centre, lens)
    logs = _gather3(cloud.scales, ids * 3)
    variance = exp(2.0 * maximum(maximum(logs[0], logs[1]), logs[2]))
    reach_x = _MAX_REACH_SIGMAS * sqrt(variance * dot(jacobian_x, jacobian_x) + SCREEN_BLUR)
    reach_y = _MAX_REACH_SIGMAS * sqrt(variance * dot(jacobian_y, jacobian_y) + SCREEN_BLUR)
    store(maybe_seen, first, where(_on_screen(centre, reach_x, reach_y, lens), 1.0, 0.0))


@kernel
def cull(cloud: Cloud, lens: Lens) -> np.ndarray:
    """The ids of the Gaussians whose bounding spheres reach the image."""
    count = len(cloud.means)
    maybe_seen = np.empty(count + WIDTH, np.float32)
    for group in prange((count + WIDTH - 1) // WIDTH):
        _cull_lanes(cloud, lens, np.int64(group) * WIDTH, maybe_seen)
    ids = np.empty(count + 1, np.int32)
    kept = 0
    for index in range(count):
        ids[kept] = index
        kept += maybe_seen[index] > 0
    return ids[:kept]


@inline
def _blocks(centre: Lanes, reach: Lanes, pixels: float, drawn: Mask) -> Lanes:
    """The blocks of the first and last pixel whose centres lie within reach, as a splat's column holds them."""
    first = to_ints(clamp(-floor(reach + 0.5 - centre), 0.0, pixels - 1) * (1 / at.BLOCK))
    last = to_ints(clamp(centre + reach - 0.5, 0.0, pixels - 1) * (1 / at.BLOCK))
    return reinterpret(where(drawn, first << 16 | last, at.NOT_DRAWN))


@routine
def _project_lanes(cloud: Cloud, lens: Lens, harmonics: int, ids: Ints, rows: Ints, splats: np.ndarray) -> None:
    centre = _centre(cloud, ids, lens)
    jacobian_x, jacobian_y = _jacobian(centre, lens)
    shape = _shape(cloud, ids, jacobian_x, jacobian_y)
    xx = dot(shape.span_x, shape.span_x) + SCREEN_BLUR
    yy = dot(shape.span_y, shape.span_y) + SCREEN_BLUR
    # The determinant by Lagrange's identity: xx yy - xy² cancels to nothing for a needle.
    area = _cross(shape.span_x, shape.span_y)
    determinant = dot(area, area) + SCREEN_BLUR * (xx + yy - SCREEN_BLUR)
    p = sqrt(_HALF_LOG2_E * yy / determinant)

    logit = gather(cloud.opacities, ids)
    log_opacity = -log(1.0 + exp(-logit))
    reach_squared = 2.0 * (log_opacity - math.log(MIN_ALPHA))
    reach_x, reach_y = sqrt(reach_squared * xx), sqrt(reach_squared * yy)

    dc = _gather3(cloud.features_dc, ids * 3)
    colour = (0.5 + SH_DC * dc[0], 0.5 + SH_DC * dc[1], 0.5 + SH_DC * dc[2])
    direction = _scaled(1.0 / sqrt(dot(centre.offset, centre.offset)), centre.offset)
    for index in range(harmonics):
        factor, polynomial, _ = harmonic(index, direction)
        coefficients = _gather3(cloud.features_rest, (ids * cloud.features_rest.shape[1] + index) * 3)
        colour = _plus(colour, factor * polynomial, coefficients)

    drawn = _on_screen(centre, reach_x, reach_y, lens) & is_finite(determinant + logit + dot(colour, colour))
    x, y = centre.x * lens.fx + lens.cx, centre.y * lens.fy + lens.cy
    columns = (
        x,
        y,
        p,
        -p * dot(shape.span_x, shape.span_y) / yy,
        sqrt(_HALF_LOG2_E / yy),
        log_opacity * (2 * _HALF_LOG2_E),
        maximum(colour[0], 0.0),
        maximum(colour[1], 0.0),
        maximum(colour[2], 0.0),
        centre.depth,
        _blocks(x, reach_x, lens.width, drawn),
        _blocks(y, reach_y, lens.height, drawn),
    )
    for column in range(SPLAT_COLUMNS):
        scatter(splats, rows * SPLAT_COLUMNS + column, columns[column])


@kernel
def project(cloud: Cloud, lens: Lens, harmonics: int, ids: np.ndarray) -> np.ndarray:
    """One splat for each of `ids`, coloured with this many harmonics beyond the constant."""
    splats = np.empty((len(ids), SPLAT_COLUMNS), np.float32)
    for group in prange((len(ids) + WIDTH - 1) // WIDTH):
        rows = rows_from(np.int64(group) * WIDTH, len(ids))
        _project_lanes(cloud, lens, harmonics, gather(ids, rows), rows, splats)
    return splats


@inline
def _colour_backward(
    cloud: Cloud, harmonics: int, ids: Ints, offset: Vec3, d_colour: Vec3, drawn: Mask, gradients: Cloud
) -> Vec3:
    """Store the gradients of the harmonics, and return the one that the viewing direction gives the mean."""
    _scatter3(gradients.features_dc, ids * 3, _scaled(SH_DC, d_colour), drawn)
    inverse_distance = 1.0 / sqrt(dot(offset, offset))
    direction = _scaled(inverse_distance, offset)
    d_direction = _scaled(0.0, direction)
    for index in range(harmonics):
        factor, polynomial, slope = harmonic(index, direction)
        offsets = (ids * cloud.features_rest.shape[1] + index) * 3
        _scatter3(gradients.features_rest, offsets, _scaled(factor * polynomial, d_colour), drawn)
        d_direction = _plus(d_direction, factor * dot(d_colour, _gather3(cloud.features_rest, offsets)), slope)
    return _mix(inverse_distance, d_direction, -inverse_distance * dot(d_direction, direction), direction)


@inline
def _shape_backward(
    shape: _Shape,
    ids: Ints,
    d_span_x: Vec3,
    d_span_y: Vec3,
    jacobians: tuple[Vec3, Vec3],
    drawn: Mask,
    gradients: Cloud,
) -> tuple[Vec3, Vec3]:
    """Store the gradients of the scales and rotation, and return those of the Jacobian's rows."""
    d_logs = _plus(_times(shape.span_x, d_span_x), 1.0, _times(shape.span_y, d_span_y))
    _scatter3(gradients.scales, ids * 3, d_logs, drawn)
    d_jacobian_x = _rotate(shape.w, shape.xyz, _times(shape.sigmas, d_span_x))
    d_jacobian_y = _rotate(shape.w, shape.xyz, _times(shape.sigmas, d_span_y))
    # Turning the Gaussian is turning the Jacobian the other way. The torque t gives the quaternion 2 (0, t) q / |q|.
    torque = _plus(_cross(d_jacobian_x, jacobians[0]), 1.0, _cross(d_jacobian_y, jacobians[1]))
    torque = _scaled(2.0 * shape.inverse_quat_length, torque)
    scatter(gradients.quats, ids * 4, where(drawn, -dot(torque, shape.xyz), 0.0))
    _scatter3(gradients.quats, ids * 4 + 1, _plus(_cross(torque, shape.xyz), shape.w, torque), drawn)
    return d_jacobian_x, d_jacobian_y


@routine
def _project_backward_lanes(
    cloud: Cloud,
    lens: Lens,
    harmonics: int,
    ids: Ints,
    rows: Ints,
    splats: np.ndarray,
    sums: np.ndarray,
    gradients: Cloud,
    d_centres: np.ndarray,
) -> None:
    splat, summed = rows * SPLAT_COLUMNS, rows * WIDTH
    drawn = to_floats(reinterpret(gather(splats, splat + at.BLOCKS_X))) >= 0.0
    p, q, r = _gather3(splats, splat + at.P)
    centre = _centre(cloud, ids, lens)
    jacobian_x, jacobian_y = _jacobian(centre, lens)
    shape = _shape(cloud, ids, jacobian_x, jacobian_y)

    d_logit = gather(sums, summed + at.SUM) / (1.0 + exp(gather(cloud.opacities, ids)))
    scatter(gradients.opacities, ids, where(drawn, d_logit, 0.0))

    colour, d_colour = _gather3(splats, splat + at.RED), _gather3(sums, summed + at.RED)
    d_colour = (
        where(colour[0] > 0.0, d_colour[0], 0.0),
        where(colour[1] > 0.0, d_colour[1], 0.0),
        where(colour[2] > 0.0, d_colour[2], 0.0),
    )
    d_mean = _colour_backward(cloud, harmonics, ids, centre.offset, d_colour, drawn, gradients)

    # With W the whitening matrix and S the second moments, the spans' gradient is Wᵀ S W times the spans.
    uu, uv, vv = _scaled(1 / (_HALF_LOG2_E * _HALF_LOG2_E), _gather3(sums, summed + at.SUM_UU))
    span_u, span_v = _mix(p, shape.span_x, q, shape.span_y), _scaled(r, shape.span_y)
    d_span_u, d_span_v = _mix(uu, span_u, uv, span_v), _mix(uv, span_u, vv, span_v)
    d_jacobian_x, d_jacobian_y = _shape_backward(
        shape, ids, _scaled(p, d_span_u), _mix(q, d_span_u, r, d_span_v), (jacobian_x, jacobian_y), drawn, gradients
    )

    sum_u, sum_v = gather(sums, summed + at.SUM_U), gather(sums, summed + at.SUM_V)
    d_pixel_x, d_pixel_y = p * sum_u * (1 / _HALF_LOG2_E), (q * sum_u + r * sum_v) * (1 / _HALF_LOG2_E)
    scatter(d_centres, rows * 2, where(drawn, d_pixel_x, 0.0))
    scatter(d_centres, rows * 2 + 1, where(drawn, d_pixel_y, 0.0))
    d_x, d_y = d_pixel_x * lens.fx, d_pixel_y * lens.fy
    d_depth = gather(sums, summed + at.DEPTH)
    if not lens.orthographic:
        unclamped_x, unclamped_y = abs(centre.x - centre.lean_x) <= 0.0, abs(centre.y - centre.lean_y) <= 0.0
        d_x -= where(unclamped_x, centre.zoom * lens.fx * dot(d_jacobian_x, lens.forward), 0.0)
        d_y -= where(unclamped_y, centre.zoom * lens.fy * dot(d_jacobian_y, lens.forward), 0.0)
        d_log_zoom = d_x * centre.x + d_y * centre.y + dot(d_jacobian_x, jacobian_x) + dot(d_jacobian_y, jacobian_y)
        d_depth -= d_log_zoom * centre.zoom
    d_mean = _plus(_plus(d_mean, d_x * centre.zoom, lens.right), d_y * centre.zoom, lens.down)
    _scatter3(gradients.means, ids * 3, _plus(d_mean, d_depth, lens.forward), drawn)


@kernel
def project_backward(
    cloud: Cloud, lens: Lens, harmonics: int, ids: np.ndarray, splats: np.ndarray, sums: np.ndarray, gradients: Cloud
) -> np.ndarray:
    """Write the rows `ids` of `gradients`, and return the gradients of the splats' centres in pixels."""
    d_centres = np.empty((len(ids), 2), np.float32)
    for group in prange((len(ids) + WIDTH - 1) // WIDTH):
        rows = rows_from(np.int64(group) * WIDTH, len(ids))
        _project_backward_lanes(cloud, lens, harmonics, gather(ids, rows), rows, splats, sums, gradients, d_centres)
    return d_centres
