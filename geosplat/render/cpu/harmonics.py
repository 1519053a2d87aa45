"""Real spherical harmonics to degree 3, in the order and signs of 3DGS."""

from geosplat.lanes import Lanes, Vec3, spread
from geosplat.parallel import inline


@inline
def harmonic(index: int, direction: Vec3) -> tuple[Lanes, Lanes, Vec3]:
    """Harmonic `index` (0 is the first after the constant): its factor, its polynomial and that one's gradient."""
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    zero, one = spread(0.0), spread(1.0)
    if index == 0:
        return -0.4886025119029199, y, (zero, one, zero)
    if index == 1:
        return 0.4886025119029199, z, (zero, zero, one)
    if index == 2:
        return -0.4886025119029199, x, (one, zero, zero)
    if index == 3:
        return 1.0925484305920792, x * y, (y, x, zero)
    if index == 4:
        return -1.0925484305920792, y * z, (zero, z, y)
    if index == 5:
        return 0.31539156525252005, 3.0 * zz - 1.0, (zero, zero, 6.0 * z)
    if index == 6:
        return -1.0925484305920792, x * z, (z, zero, x)
    if index == 7:
        return 0.5462742152960396, xx - yy, (2.0 * x, -2.0 * y, zero)
    if index == 8:
        return -0.5900435899266435, y * (3.0 * xx - yy), (6.0 * x * y, 3.0 * (xx - yy), zero)
    if index == 9:
        return 2.890611442640554, x * y * z, (y * z, x * z, x * y)
    if index == 10:
        return -0.4570457994644658, y * (5.0 * zz - 1.0), (zero, 5.0 * zz - 1.0, 10.0 * y * z)
    if index == 11:
        return 0.3731763325901154, z * (5.0 * zz - 3.0), (zero, zero, 15.0 * zz - 3.0)
    if index == 12:
        return -0.4570457994644658, x * (5.0 * zz - 1.0), (5.0 * zz - 1.0, zero, 10.0 * x * z)
    if index == 13:
        return 1.445305721320277, z * (xx - yy), (2.0 * x * z, -2.0 * y * z, xx - yy)
    return -0.5900435899266435, x * (xx - 3.0 * yy), (3.0 * (xx - yy), -6.0 * x * y, zero)
