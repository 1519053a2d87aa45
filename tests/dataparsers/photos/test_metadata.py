"""EXIF and XMP, as cameras and editors write them."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from dataparsers.listing import list_photos
from dataparsers.metadata import read_metadata
from geosplat.errors import InputError
from geosplat.photos import check_whole, read_header

DJI = "http://www.dji.com/drone-dji/1.0/"
PIX4D = "http://pix4d.com/camera/1.0/"
SEATTLE = {"GPSLatitude": (47, 36, 0), "GPSLatitudeRef": "N", "GPSLongitude": (122, 19, 48), "GPSLongitudeRef": "W"}


def xmp(namespace, elements=False, **values):
    attributes = "" if elements else " ".join(f'any:{name}="{value}"' for name, value in values.items())
    children = "".join(f"<any:{name}>{value}</any:{name}>" for name, value in values.items()) if elements else ""
    return (
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:any="{namespace}" {attributes}>{children}</rdf:Description></rdf:RDF>'
    ).encode()


@pytest.fixture
def tagged(tmp_path):
    def read(packet=b"", size=(400, 300), suffix="jpg", **tags):
        exif = Image.Exif()
        for name, value in tags.items():
            if name.startswith("GPS"):
                exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS[name]] = value
            else:
                (exif if name in ("Orientation", "Make") else exif.get_ifd(ExifTags.IFD.Exif))[ExifTags.Base[name]] = (
                    value
                )
        Image.new("RGB", size).save(tmp_path / f"a.{suffix}", exif=exif.tobytes(), xmp=packet)
        return read_metadata(tmp_path / f"a.{suffix}")

    return read


def gimbal(yaw, pitch, roll, **options):
    return xmp(DJI, GimbalYawDegree=yaw, GimbalPitchDegree=pitch, GimbalRollDegree=roll, **options)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(("reference", "height_m"), [(b"\0", 28.5), (b"\1", -28.5)])
def test_position_and_height_below_sea_level(tagged, suffix, reference, height_m):
    fix = tagged(suffix=suffix, **SEATTLE, GPSAltitude=28.5, GPSAltitudeRef=reference).fix
    assert (fix.longitude_deg, fix.latitude_deg, fix.height_m) == pytest.approx((-122.33, 47.6, height_m))


@pytest.mark.parametrize(
    "change", [{"GPSStatus": "V"}, {"GPSLatitude": (0, 0, 0), "GPSLongitude": (0, 0, 0)}, {"GPSLatitude": (95, 0, 0)}]
)
def test_void_fixes_count_as_absent(tagged, change):
    assert tagged(**SEATTLE | change).fix is None


def test_rtk_from_xmp_alone_is_ellipsoidal(tagged):
    packet = xmp(DJI, GpsLatitude=-24.5, GpsLongtitude=120.9, AbsoluteAltitude="+186.5", RtkFlag=50, RtkStdHgt=0.02)
    fix = tagged(packet).fix
    assert (fix.longitude_deg, fix.latitude_deg, fix.height_m) == (120.9, -24.5, 186.5)
    assert (fix.height_datum, fix.vertical_sigma_m) == ("ellipsoid", 0.02)


def test_two_spellings_of_a_nadir_gimbal_are_one_pose(tagged):
    rolled, turned = tagged(gimbal(30, -90, 180)), tagged(gimbal(210, -90, 0, elements=True))
    np.testing.assert_allclose(rolled.attitude.enu_from_camera, turned.attitude.enu_from_camera, atol=1e-12)
    np.testing.assert_allclose(rolled.attitude.enu_from_camera[:, 2], (0, 0, -1), atol=1e-12)
    assert rolled.heading_deg == pytest.approx(210)


@pytest.mark.parametrize("packet", [gimbal(90, -60, 0), xmp(PIX4D, Yaw=90, Pitch=30, Roll=0)], ids=["dji", "pix4d"])
def test_a_camera_that_faces_east_and_down(tagged, packet):
    right, _, forward = tagged(packet).attitude.enu_from_camera.T
    np.testing.assert_allclose([right, forward], [(0, -1, 0), (0.5, 0, -np.sqrt(0.75))], atol=1e-12)


def test_a_gimbal_of_zeros_and_a_damaged_packet_count_as_absent(tagged):
    assert tagged(gimbal(0, 0, 0)).attitude is None
    damaged = tagged(gimbal(30, -90, 0)[:-20], **SEATTLE)
    assert damaged.attitude is None and damaged.fix


def test_headings_wrap_and_magnetic_ones_get_their_declination(tagged):
    assert tagged(GPSImgDirection=370.0, GPSImgDirectionRef="T").heading_deg == pytest.approx(10)
    magnetic = {"GPSImgDirection": 350.0, "GPSImgDirectionRef": "M", "DateTimeOriginal": "2020:06:01 12:00:00"}
    # Seattle's declination was about 15.5° east.
    assert tagged(**SEATTLE, **magnetic).heading_deg == pytest.approx(5.5, abs=0.3)
    assert tagged(**magnetic).heading_deg is None


SENSOR = {"FocalLength": 8.0, "FocalPlaneXResolution": 4000.0, "FocalPlaneResolutionUnit": 3}
ORIGINAL = {"ExifImageWidth": 4000, "ExifImageHeight": 3000}


@pytest.mark.parametrize(
    ("tags", "size", "focal_px"),
    [
        (SENSOR | ORIGINAL, (400, 300), 320),
        (SENSOR | ORIGINAL, (300, 400), 320),
        ({"FocalLengthIn35mmFilm": 36}, (360, 240), 360),
        ({"FocalLengthIn35mmFilm": 26}, (400, 225), 300.5),
        (SENSOR | {"ExifImageWidth": 400, "ExifImageHeight": 300, "FocalLengthIn35mmFilm": 26}, (400, 300), 300.5),
    ],
    ids=["reduced", "turned", "equivalent", "16:9 crop", "size tags rewritten"],
)
def test_focal_length(tagged, tags, size, focal_px):
    assert tagged(size=size, **tags).lens.fx == pytest.approx(focal_px, abs=0.1)


def test_the_field_of_view_is_that_of_the_photo_as_shown(tagged):
    tags = {"size": (360, 240), "FocalLengthIn35mmFilm": 18}
    assert tagged(**tags).field_of_view_deg == pytest.approx(90)
    assert tagged(**tags, Orientation=6).field_of_view_deg == pytest.approx(67.38, abs=0.01)


def test_dji_calibration_is_scaled_and_centred_unless_already_applied(tagged):
    data = "2018-09-07;3600,3610,-40,20,-0.2,0.1,0.001,0.002,-0.03"
    lens = tagged(xmp(DJI, DewarpData=data, DewarpFlag=0), **ORIGINAL).lens
    assert (lens.fx, lens.fy, lens.cx, lens.cy) == pytest.approx((360, 361, 196, 152))
    assert (lens.radial, lens.tangential) == ((-0.2, 0.1, -0.03), (0.001, 0.002))
    applied = tagged(xmp(DJI, DewarpData=data, DewarpFlag=1, CalibratedFocalLength=3666), **ORIGINAL)
    assert not applied.lens.distorts and applied.lens.fx == pytest.approx(366.6)


def test_exif_that_gdal_moved(real_data):
    tags = read_metadata(real_data / "raw/tuniu_odm/images/100_0005_0018.tif")
    assert (tags.fix.latitude_deg, tags.fix.height_m, tags.lens.fx) == pytest.approx((24.680278, 186.57, 914.255))
    assert tags.camera.startswith("DJI FC6310R")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_marks_follow_the_orientation_as_pillow_applies_it(tmp_path, orientation):
    image, exif = Image.new("L", (8, 5)), Image.Exif()
    image.putpixel((6, 1), 255)
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    row, column = np.argwhere(np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))))[0]
    assert read_header(tmp_path / "a.png").shown_from_stored((6.5, 1.5)) == (column + 0.5, row + 0.5)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_cut_file_is_found_without_decoding(tmp_path, suffix, monkeypatch):
    path = tmp_path / f"a.{suffix}"
    thumbnail = b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0\xff\xd8\xff\xd9"
    Image.effect_noise((200, 200), 60).save(path, **{"exif": thumbnail} if suffix == "jpg" else {})
    whole = path.read_bytes()
    monkeypatch.setattr("PIL.Image._getdecoder", None)
    path.write_bytes(whole + b"a trailer, such as a motion photo's video")
    check_whole(path)
    path.write_bytes(whole[:-100])
    with pytest.raises(InputError, match="cut short"):
        check_whole(path)


def test_listing_a_memory_card(tmp_path):
    photos = ["DCIM/100MEDIA/A.JPG", "DCIM/101MEDIA/A.JPG", "DCIM/101MEDIA/café 1.Tiff"]
    junk = ["DCIM/100MEDIA/._A.JPG", "DCIM/100MEDIA/A.DNG", "DCIM/Thumbs.db", "DCIM/.thumbnails/B.jpg", "map.tif"]
    for name in (*photos, *junk, "DCIM/100MEDIA/B.MP4", "DCIM/100MEDIA/C.HEIC"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    listing = list_photos(tmp_path)
    assert listing.photos == tuple(tmp_path / name for name in photos)
    assert [entry.path.name for entry in listing.left_out] == ["B.MP4", "C.HEIC"]
