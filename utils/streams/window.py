"""The window of --view-img. It uses Python's own Tk, since our OpenCV has no windows."""

from typing import Any

import cv2

from utils.core.images import Pixels, scale_image
from utils.errors import InputError

SCREEN_SHARE = 0.85


class Windows:
    """One for each key. Closing any, or pressing q or Esc in it, sets `closed`. For the main thread only."""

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
        self._labels: dict[object, Any] = {}
        self.closed = False

    def show(self, key: object, title: str, image: Pixels) -> None:
        if key not in self._labels:
            window = self._tk.Toplevel(self._root)
            window.protocol("WM_DELETE_WINDOW", self._ask_to_close)
            for name in ("q", "<Escape>"):
                window.bind(name, self._ask_to_close)
            self._labels[key] = self._tk.Label(window, borderwidth=0)
            self._labels[key].pack()
        label, size = self._labels[key], (image.shape[1], image.shape[0])
        room = SCREEN_SHARE * min(self._root.winfo_screenwidth() / size[0], self._root.winfo_screenheight() / size[1])
        image = scale_image(image, size, int(max(size) * min(room, 1)))
        content = cv2.imencode(".ppm", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()
        label.picture = self._tk.PhotoImage(master=self._root, data=content)  # Tk itself keeps no reference
        label.configure(image=label.picture)
        label.master.title(title)
        self.update()

    def update(self) -> None:
        self._root.update()

    def close(self) -> None:
        self._labels.clear()
        self._root.destroy()

    def _ask_to_close(self, *_event: object) -> None:
        self.closed = True
