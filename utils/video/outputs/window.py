"""The window of --view-img. It uses Python's own Tk, since our OpenCV has no windows."""

from typing import Any

import cv2

from utils.core.images import Pixels, scale_image
from utils.errors import InputError
from utils.video.frames import Frame
from utils.video.sources import Source

SCREEN_SHARE = 0.85  # the most that a window takes of the screen's width or height


class Windows:
    """Shows `frame.drawn`: each live source in its own window, and all files in one.

    Closing a window, or pressing q or Esc in it, stops the run. Tk must be used from the main thread.
    """

    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError:
            raise InputError("--view-img needs Python's Tk. On Debian or Ubuntu: apt install python3-tk") from None
        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as error:
            raise InputError(f"--view-img: no window can be opened ({error}). Leave it out, or use ssh -X.") from None
        self._root.withdraw()
        self._tk = tkinter
        self._widgets: dict[Source | None, Any] = {}  # the one that holds each window's image
        self._stop_requested = False

    def show(self, frame: Frame) -> None:
        key = frame.source if frame.live else None
        if key not in self._widgets:
            self._widgets[key] = self._open_window()
        widget = self._widgets[key]
        bgr = cv2.cvtColor(self._fit_to_screen(frame.drawn), cv2.COLOR_RGB2BGR)
        content = cv2.imencode(".ppm", bgr)[1].tobytes()
        widget.photo = self._tk.PhotoImage(master=self._root, data=content)  # Tk itself keeps no reference
        widget.configure(image=widget.photo)
        widget.master.title(frame.source.name)
        self._root.update()

    def wants_to_stop(self) -> bool:
        self._root.update()  # handles key presses and clicks
        return self._stop_requested

    def close(self) -> None:
        self._widgets.clear()
        self._root.destroy()

    def _open_window(self) -> Any:
        window = self._tk.Toplevel(self._root)
        window.protocol("WM_DELETE_WINDOW", self._request_stop)
        for key in ("q", "<Escape>"):
            window.bind(key, self._request_stop)
        widget = self._tk.Label(window, borderwidth=0)
        widget.pack()
        return widget

    def _fit_to_screen(self, image: Pixels) -> Pixels:
        height, width = image.shape[:2]
        scale = SCREEN_SHARE * min(self._root.winfo_screenwidth() / width, self._root.winfo_screenheight() / height)
        return scale_image(image, (width, height), int(max(width, height) * min(scale, 1)))

    def _request_stop(self, *_event: object) -> None:
        self._stop_requested = True
