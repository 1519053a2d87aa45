from dataclasses import replace

import numpy as np

from geoprop_ns.initialise import initialise
from geosplat.gaussians import Origin
from geosplat.maps.layers import MapGrid, MapLayers
from geosplat.maps.reader import read_heights, read_imagery
from geosplat.synthetic import photograph
from tests.flights import flown, town
from tests.geoprop.test_initialise import held_out_psnr, of_origin, start
from tests.maps.world import write_raster

UTM = "EPSG:32631"


def with_layers(**layers):
    return initialise(replace(flown("nadir").capture, maps=MapLayers(**layers)))


def grid():
    return MapGrid.around(town().origin, (0.0, 0.0), (400.0, 400.0), 1.0)


def test_a_misplaced_and_tinted_basemap_fills_blind_ground(tmp_path):
    ortho = photograph(town(), grid().camera(200)).rgb * (1.0, 0.9, 0.75)

    def colours(east, north):
        return ortho[np.clip(202 - north, 0, 399).astype(int), np.clip(197 + east, 0, 399).astype(int)]

    path = write_raster(tmp_path / "ortho.tif", colours, UTM, size=380, origin=town().origin)
    begun = with_layers(imagery=read_imagery(path, grid()))
    assert np.sum(begun.origins == Origin.MAP) > np.sum(begun.origins == Origin.INVENTED)
    assert held_out_psnr(begun, "nadir") > held_out_psnr(start("nadir"), "nadir") + 0.3


def test_a_terrain_model_in_another_datum_shapes_blind_ground(tmp_path):
    def rise(east, north):
        return 0.5 * np.maximum(np.hypot(east, north) - 135, 0)

    def heights(east, north):
        return 29 + town().origin.height_m + town().terrain.height(np.stack([east, north], -1)) + rise(east, north)

    path = write_raster(tmp_path / "dem.tif", heights, UTM, size=100, pixel=4, origin=town().origin, dtype="float32")
    means = of_origin(with_layers(heights=read_heights(path, grid())), Origin.INVENTED).means.numpy()
    hillside = means[(rise(*means.T[:2]) > 5) & (np.abs(means[:, :2]).max(axis=1) < 180)]
    errors = hillside[:, 2] - town().terrain.height(hillside[:, :2]) - rise(*hillside.T[:2])
    assert len(hillside) > 500 and np.median(np.abs(errors)) < 3.5
