"""Our part of nerfstudio's viewer: the opening view, the origin controls, and the two measuring tools."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import viser
from jaxtyping import Float
from nerfstudio.viewer.viewer_elements import ViewerControl

from geosplat.gaussians import Origin
from geosplat.host.cameras import camera_along
from geosplat.host.display import Style
from geosplat.host.picking import Hit, describe_distance, describe_length, describe_place, pick
from geosplat.overview import ORIGIN_KEYS, Key, Subject

if TYPE_CHECKING:
    from nerfstudio.viewer.render_state_machine import RenderStateMachine
    from nerfstudio.viewer.viewer import Viewer

    from geosplat.host.pipeline import SplatPipeline

VISER_UNITS = 10.0
"""Per scene unit. nerfstudio's own constant cannot be imported while it discovers plugins."""
FIELD_OF_VIEW_DEG = 50.0
STILL_FRAME_PX = 1024
_PITCH_DEG = (30.0, 60.0)
_MARK_RGB = (255, 70, 40)
_MARK_SIZE = 0.006
"""As a share of the distance from the camera."""
_SOURCES = (
    ("From photos", (Origin.MEASURED, Origin.ONE_PHOTO), "What the photos show. In a street, the ground Gaussians"),
    ("From map", (Origin.MAP,), "What a map layer gave. In a street, the satellite Gaussians"),
    ("Invented", (Origin.INVENTED,), "What fills the parts that nothing saw"),
)


def opening_position(subject: Subject, poses_opengl: Float[np.ndarray, "cameras 3 4"]) -> Float[np.ndarray, "3"]:
    """From where the subject fills the view: on the photos' side of it, and else from the south."""
    forward = -poses_opengl[:, :, 2].mean(axis=0)
    lean = float(np.hypot(*forward[:2]))
    heading = forward[:2] / lean if lean > 0.25 else np.array([0.0, 1.0])
    pitch = np.clip(np.arctan2(-forward[2], lean), *np.radians(_PITCH_DEG))
    distance = subject.radius / np.tan(np.radians(FIELD_OF_VIEW_DEG) / 2)
    return subject.centre - distance * np.array([*(heading * np.cos(pitch)), -np.sin(pitch)])


class ScenePanel(ViewerControl):
    """nerfstudio finds this among the pipeline's attributes, and calls `_setup` while it builds its viewer."""

    def _setup(self, viewer: "Viewer") -> None:
        super()._setup(viewer)
        pipeline: SplatPipeline = viewer.pipeline  # type: ignore[assignment]
        self._model, self._frame = pipeline.model, pipeline.datamanager.scene_frame()
        self._poses = pipeline.datamanager.train_dataset.cameras.camera_to_worlds.numpy(force=True).astype(np.float64)
        self._tool_lock = threading.Lock()
        self._clicks_wanted = 0
        self._hits: list[Hit] = []
        self._marks: list[viser.SceneNodeHandle] = []
        self._add_controls(viewer.viser_server.gui)
        viewer.control_panel._max_res.value = STILL_FRAME_PX
        viewer.update_step(self._model.step)
        viewer.viser_server.on_client_connect(self._welcome)
        _skip_hidden_cloud(viewer.viser_server.scene)

    def _add_controls(self, gui: viser.GuiApi) -> None:
        # Above nerfstudio's tabs, whose order follows that of its statistics.
        with gui.add_folder("Scene", order=self.viewer.stats_markdown.order + 0.5):
            self._by_origin = gui.add_checkbox("Colour by origin", False, hint="Show what each part rests on")
            self._legend = gui.add_markdown(" ".join(map(_swatch, ORIGIN_KEYS.values())), visible=False)
            self._sources = [(gui.add_checkbox(label, True, hint=hint), kinds) for label, kinds, hint in _SOURCES]
            locate = gui.add_button("Locate a Point", icon=viser.Icon.MAP_PIN)
            measure = gui.add_button("Measure a Distance", icon=viser.Icon.RULER_MEASURE)
            self._readout = gui.add_markdown("", visible=False)
            self._clear = gui.add_button("Clear", icon=viser.Icon.X, color="gray", visible=False)
            reset = gui.add_button("Reset View", icon=viser.Icon.HOME, color="gray")
        for checkbox in (self._by_origin, *(checkbox for checkbox, _ in self._sources)):
            checkbox.on_update(self._restyle)
        locate.on_click(lambda _: self._start_tool(1, "Click a point."))
        measure.on_click(lambda _: self._start_tool(2, "Click the first point."))
        self._clear.on_click(lambda _: self._start_tool(0))
        reset.on_click(lambda event: self._look_at_scene(event.client) if event.client else None)

    def _between_steps(self) -> AbstractContextManager:
        return self.viewer.train_lock or nullcontext()

    # The view

    def _welcome(self, client: viser.ClientHandle) -> None:
        _keep_moving_frames_sharp(self.viewer.render_statemachines[client.client_id])
        self._look_at_scene(client)

    def _look_at_scene(self, client: viser.ClientHandle) -> None:
        with self._between_steps():
            subject = Subject.of(self._model.gaussians(), self._model.origins(), self._poses[:, :, 3])
        with client.atomic():
            client.camera.position = opening_position(subject, self._poses) * VISER_UNITS
            client.camera.look_at = subject.centre * VISER_UNITS
            client.camera.up_direction = (0.0, 0.0, 1.0)
            client.camera.fov = np.radians(FIELD_OF_VIEW_DEG)

    def _restyle(self, _: Any) -> None:
        hidden = frozenset(kind for checkbox, kinds in self._sources if not checkbox.value for kind in kinds)
        self._model.display.style = Style(self._by_origin.value, hidden)
        self._legend.visible = self._by_origin.value
        self.viewer._trigger_rerender()

    # The tools

    def _start_tool(self, clicks: int, *prompt: str) -> None:
        with self._tool_lock:
            while self._marks:
                self._marks.pop().remove()
            self._hits = []
            self._await(clicks)
            self._tell(*prompt)

    def _await(self, clicks: int) -> None:
        """viser stops the mouse from moving the camera while it reports clicks, so listen no longer than needed."""
        if clicks and not self._clicks_wanted:
            self.viser_server.scene.on_pointer_event("click")(self._clicked)
        elif self._clicks_wanted and not clicks:
            self.viser_server.scene.remove_pointer_callback()
        self._clicks_wanted = clicks

    def _clicked(self, click: viser.ScenePointerEvent) -> None:
        with self._tool_lock:
            if not self._clicks_wanted:
                return
            hit = self._hit(click)
            if hit is None:
                return self._tell("Nothing is there. Click on the scene.")
            self._hits.append(hit)
            self._await(self._clicks_wanted - 1)
            radius = _MARK_SIZE * float(np.linalg.norm(hit.point * VISER_UNITS - click.client.camera.position))
            self._mark(hit, radius)
            if self._clicks_wanted:
                self._tell("Click the second point.")
            elif len(self._hits) == 1:
                self._tell(*describe_place(hit, self._frame))
            else:
                self._join(self._hits[0], hit, lift=radius)

    def _hit(self, click: viser.ScenePointerEvent) -> Hit | None:
        controls, camera = self.viewer.control_panel, click.client.camera
        # A pixel of the still frame, since Gaussians are never drawn smaller than one.
        focal_px = controls.max_res / max(camera.aspect, 1.0) / (2 * np.tan(camera.fov / 2))
        pixel = camera_along(np.array(click.ray_origin) / VISER_UNITS, np.array(click.ray_direction), focal_px)
        with self._between_steps():
            crop = controls.crop_obb if controls.crop_viewport else None
            return pick(*self._model.display.shown(self._model, crop), pixel)

    def _mark(self, hit: Hit, radius: float) -> None:
        name, position = f"/measurement/point_{len(self._hits)}", hit.point * VISER_UNITS
        self._marks.append(self.viser_server.scene.add_icosphere(name, radius, _MARK_RGB, position=position))

    def _join(self, start: Hit, end: Hit, lift: float) -> None:
        """The line is drawn a little higher, or level ground would hide it."""
        scene, ends = self.viser_server.scene, np.array([start.point, end.point]) * VISER_UNITS + (0, 0, lift)
        length = describe_length(float(np.linalg.norm(end.point - start.point)), self._frame)
        self._marks += [
            scene.add_spline_catmull_rom("/measurement/line", ends, line_width=4, color=_MARK_RGB),
            scene.add_label("/measurement/length", length, position=ends.mean(axis=0)),
        ]
        self._tell(*describe_distance(start, end, self._frame))

    def _tell(self, *lines: str) -> None:
        self._readout.content = "  \n".join(map(markdown_text, lines))
        self._readout.visible = self._clear.visible = bool(lines)


def _swatch(key: Key) -> str:
    return f'<span style={{{{color: "{key.css}"}}}}>■</span>{markdown_text(chr(0xA0) + key.label)}'


def markdown_text(text: str) -> str:
    """viser runs its Markdown as MDX, which is code, and a datum's name comes from the user's files."""
    return "".join(character if character.isalnum() else f"&#{ord(character)};" for character in text)


def _skip_hidden_cloud(scene: viser.SceneApi) -> None:
    """nerfstudio is about to add every Gaussian as a hidden point: 15 MB a million, sent ahead of the first frame."""
    add = scene.add_point_cloud

    def add_others(name: str, *args: Any, **kwargs: Any) -> Any:
        return None if name == "/gaussian_splatting_initial_points" else add(name, *args, **kwargs)

    scene.add_point_cloud = add_others  # type: ignore[method-assign]


def _keep_moving_frames_sharp(renderer: "RenderStateMachine") -> None:
    """Give a moving camera at least half the still frame's size.

    nerfstudio shrinks frames until they take 1/30 s, as if their cost lay in the pixels. Ours lies in the Gaussians,
    so on a CPU it would go down to 30 pixels and gain nothing.
    """
    stock = renderer._calculate_image_res

    def height_and_width(aspect_ratio: float) -> tuple[int, int]:
        height = renderer.viewer.control_panel.max_res / 2 / max(aspect_ratio, 1.0)
        return max(stock(aspect_ratio), (round(height), round(height * aspect_ratio)))

    renderer._calculate_image_res = height_and_width  # type: ignore[method-assign]
