"""Read a caller's OpenGL texture through EGL, and leave their GL state as it was.

The pixels are copied once, from the texture to host memory. From there they are treated as any other array.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_int, c_uint, c_void_p
from ctypes.util import find_library
from functools import cache
from typing import Any

import numpy as np

from utils.core.images import Pixels
from utils.errors import InputError

# From the Khronos headers.
EGL_DRAW, EGL_READ, EGL_BAD_ACCESS = 0x3059, 0x305A, 0x3002
TEXTURE_2D, TEXTURE_BINDING_2D, TEXTURE_WIDTH, TEXTURE_HEIGHT = 0x0DE1, 0x8069, 0x1000, 0x1001
READ_FRAMEBUFFER, READ_FRAMEBUFFER_BINDING, COLOR_ATTACHMENT0, FRAMEBUFFER_COMPLETE = 0x8CA8, 0x8CAA, 0x8CE0, 0x8CD5
PIXEL_PACK_BUFFER, PIXEL_PACK_BUFFER_BINDING = 0x88EB, 0x88ED
TEXTURE_RED_TYPE, TEXTURE_GREEN_SIZE, UNSIGNED_NORMALIZED = 0x8C10, 0x805D, 0x8C17
RGBA, UNSIGNED_BYTE, FLOAT = 0x1908, 0x1401, 0x1406
TIGHT_PACKING = {0x0D02: 0, 0x0D03: 0, 0x0D04: 0, 0x0D05: 4}  # row length, rows skipped, pixels skipped, alignment


def read_texture(texture: int, context: int | None, display: int | None) -> Pixels:
    """A 2-D texture as (H, W, 3) RGB, first row first. With no `context` or `display`, the current one."""
    with _current(context, display), ExitStack() as undo:
        if not _gl("glIsTexture", ctypes.c_ubyte)(texture):
            raise InputError(f"texture {texture}: does not exist in that OpenGL context. Check its id and gl_context.")
        undo.callback(_gl("glBindTexture"), TEXTURE_2D, _integer("glGetIntegerv", TEXTURE_BINDING_2D))
        _gl("glBindTexture")(TEXTURE_2D, texture)
        if _integer("glGetIntegerv", TEXTURE_BINDING_2D) != texture:
            _gl("glGetError")()  # clear the error flag that we caused, so that the caller does not see it
            raise InputError(f"texture {texture}: is not a GL_TEXTURE_2D. Draw it into one first.")
        width, height, value_type, green_bits = (
            _integer("glGetTexLevelParameteriv", TEXTURE_2D, 0, key)
            for key in (TEXTURE_WIDTH, TEXTURE_HEIGHT, TEXTURE_RED_TYPE, TEXTURE_GREEN_SIZE)
        )

        framebuffer = c_uint()
        _gl("glGenFramebuffers")(1, byref(framebuffer))
        undo.callback(_gl("glDeleteFramebuffers"), 1, byref(framebuffer))
        undo.callback(_gl("glBindFramebuffer"), READ_FRAMEBUFFER, _integer("glGetIntegerv", READ_FRAMEBUFFER_BINDING))
        _gl("glBindFramebuffer")(READ_FRAMEBUFFER, framebuffer)
        _gl("glFramebufferTexture2D")(READ_FRAMEBUFFER, COLOR_ATTACHMENT0, TEXTURE_2D, texture, 0)
        complete = _gl("glCheckFramebufferStatus", c_uint)(READ_FRAMEBUFFER) == FRAMEBUFFER_COMPLETE
        if not complete or value_type not in (UNSIGNED_NORMALIZED, FLOAT):
            raise InputError(f"texture {texture}: is empty, or cannot be read as colours. Use a format such as RGBA8.")

        undo.callback(_gl("glBindBuffer"), PIXEL_PACK_BUFFER, _integer("glGetIntegerv", PIXEL_PACK_BUFFER_BINDING))
        _gl("glBindBuffer")(PIXEL_PACK_BUFFER, 0)
        for key, value in TIGHT_PACKING.items():
            undo.callback(_gl("glPixelStorei"), key, _integer("glGetIntegerv", key))
            _gl("glPixelStorei")(key, value)
        # OpenGL ES does not convert types, so the pixels are read in the texture's own.
        frame = np.zeros((height, width, 4), np.float32 if value_type == FLOAT else np.uint8)
        pointer = frame.ctypes.data_as(c_void_p)
        _gl("glReadPixels")(0, 0, width, height, RGBA, FLOAT if value_type == FLOAT else UNSIGNED_BYTE, pointer)
    rgb = frame[..., :3] if green_bits else frame[..., :1].repeat(3, axis=2)  # one channel is grey
    if value_type == FLOAT:
        rgb = (rgb.clip(0, 1) * 255).round()
    return np.asarray(rgb, np.uint8)


@contextmanager
def _current(context: int | None, display: int | None) -> Iterator[None]:
    egl = _egl()
    old_context, old_display = egl.eglGetCurrentContext(), egl.eglGetCurrentDisplay()
    context, display = context or old_context, display or old_display
    if not (context and display):
        raise InputError("no EGL context is current in this thread. Give gl_context and gl_display to lookonce.load.")
    if context == old_context:
        yield
        return
    surfaces = egl.eglGetCurrentSurface(EGL_DRAW), egl.eglGetCurrentSurface(EGL_READ)
    if not egl.eglMakeCurrent(display, None, None, context):
        code = egl.eglGetError()
        if code == EGL_BAD_ACCESS:
            raise InputError("gl_context is current in another thread. Call from that one, or release it there first.")
        raise InputError(f"gl_context and gl_display cannot be made current (EGL error {code:#x}). Check both handles.")
    try:
        yield
    finally:
        egl.eglMakeCurrent(old_display or display, *surfaces, old_context)


@cache
def _egl() -> Any:
    try:
        egl = ctypes.CDLL(find_library("EGL") or "libEGL.so.1")
    except OSError:
        raise InputError("OpenGL textures need the EGL library. On Debian or Ubuntu: apt install libegl1") from None
    for name in ("eglGetCurrentContext", "eglGetCurrentDisplay", "eglGetCurrentSurface", "eglGetProcAddress"):
        getattr(egl, name).restype = c_void_p
    egl.eglMakeCurrent.argtypes = [c_void_p] * 4
    return egl


@cache
def _gl(name: str, result: Any = None) -> Callable[..., Any]:
    """An OpenGL function. Python ints are passed as C ints, and ctypes objects as they are."""
    function = ctypes.CFUNCTYPE(result)(_egl().eglGetProcAddress(name.encode()))
    function.argtypes = None  # type: ignore[assignment]
    return function


def _integer(getter: str, *arguments: int) -> int:
    value = c_int()
    _gl(getter)(*arguments, byref(value))
    return value.value
