"""Two pretend GPUs, on which the real commands run from start to end.

A tensor on one is torch's own FakeTensor. So torch itself applies CUDA's autocast rules, and refuses an operation on
tensors of two devices. A FakeTensor has no values, so each operation is also run on a CPU copy that is kept with its
storage. Streams, copies between GPUs and autograd's scheduler are stand-ins. No CUDA kernel runs.
"""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from graphlib import TopologicalSorter
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager
from torch.nn.parallel import _functions, comm
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

aten = torch.ops.aten
CARD = {"name": "Pretend Card", "total_memory": 2**34, "major": 8, "minor": 6, "multi_processor_count": 8, "uuid": "0"}
CONVOLUTIONS = (aten.convolution, aten.convolution_backward)
BATCH_NORMS = (aten.native_batch_norm, aten.native_batch_norm_backward)
INDEXING = (aten.index, aten.index_put, aten.index_put_)
VIEWS = (aten.detach, aten.view, aten.slice, aten.select, aten.permute, aten.unsqueeze, aten.transpose)


class _FakeMode(FakeTensorMode):
    avoid_device_init = True
    _per_thread = threading.local()

    # torch keeps this flag on the mode, where DataParallel's threads would see each other's.
    in_kernel_invocation = property(
        lambda self: getattr(self._per_thread, "in_kernel", False),
        lambda self, value: setattr(self._per_thread, "in_kernel", value),
    )


def values_of(fake):
    """The CPU tensor that holds this one's values. Views of one storage share theirs."""
    storage = fake.untyped_storage()
    if not hasattr(storage, "values"):
        storage.values = torch.UntypedStorage(storage.nbytes())
    return torch.empty(0, dtype=fake.dtype).set_(storage.values, fake.storage_offset(), fake.shape, fake.stride())


class FakeGpus:
    def __init__(self):
        self.cards = [SimpleNamespace(**CARD), SimpleNamespace(**CARD)]
        self.contexts = set()  # the ids of the cards that this process has used
        self.convolutions = []  # one record for each forward convolution
        self.operations = set()
        self.largest_read = 0  # the most values that one copy took to the host
        self._waiting_is_an_error = False
        self._mode = _FakeMode(allow_non_fake_inputs=True)
        self._lock = threading.RLock()

    @contextmanager
    def never_waiting(self):
        """As torch.cuda.set_sync_debug_mode('error')."""
        self._waiting_is_an_error = True
        try:
            yield
        finally:
            self._waiting_is_an_error = False

    def dispatch(self, operation, args, kwargs):
        if operation is torch.ops.prim.device.default:
            return operation(*args, **kwargs)
        if operation.overloadpacket in VIEWS and isinstance(args[0], FakeTensor):
            return self._view(operation, args, kwargs)
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        on_gpu = [tensor for tensor in tensors if isinstance(tensor, FakeTensor)]
        target = torch.device(kwargs.get("device") or (on_gpu[0].device if on_gpu else "cpu"))
        if not on_gpu and target.type != "cuda":
            return operation(*args, **kwargs)
        with self._lock:
            self.operations.add(operation.overloadpacket.__name__)
            return self._run(operation, args, kwargs, tensors, on_gpu, target)

    def _view(self, operation, args, kwargs):
        """Most operations are views of one tensor. With no devices or types to check, they skip torch's slow path."""
        with in_kernel_invocation_manager(self._mode):
            view = operation(*args, **kwargs)
        return FakeTensor(self._mode, view, args[0].fake_device)

    def _run(self, operation, args, kwargs, tensors, on_gpu, target):
        if operation.overloadpacket in CONVOLUTIONS + BATCH_NORMS:
            self._check_as_cudnn(operation, tensors)
        is_copy = operation in (aten._to_copy.default, aten.copy_.default)
        if operation is aten.copy_.default:
            target = args[0].device
        if is_copy and not isinstance(tensors[-1], FakeTensor):
            non_blocking = kwargs.get("non_blocking") or True in args[2:]
            if not (non_blocking and hasattr(tensors[-1].untyped_storage(), "pinned")):
                self._wait(f"{operation} from pageable memory")
        if target.type != "cuda":
            if is_copy:
                self._wait(f"{operation} to the host")
                self.largest_read = max(self.largest_read, tensors[-1].numel())
            return self._on_cpu(operation, args, kwargs)
        if operation is aten.copy_.default:
            self._on_cpu(operation, args, kwargs)
            return args[0]
        if not on_gpu:
            return self._upload(self._on_cpu(operation, args, kwargs), target)
        if self._depends_on_values(operation, args):
            self._wait(operation)
            assert len({tensor.device for tensor in tensors if tensor.ndim}) <= 1, f"{operation} across devices"
            return self._upload(self._on_cpu(operation, args, kwargs), target)

        fake_results = operation(*args, **kwargs)
        if not operation.is_view:
            results = self._on_cpu(operation, args, kwargs)
            for fake, result in zip(tree_leaves(fake_results), tree_leaves(results), strict=True):
                is_new = isinstance(fake, FakeTensor) and not hasattr(fake.untyped_storage(), "values")
                if is_new and result is not None and result.shape == fake.shape:
                    values_of(fake).copy_(result)
        return fake_results

    def _on_cpu(self, operation, args, kwargs):
        args, kwargs = tree_map_only(FakeTensor, values_of, (args, kwargs))
        if "device" in kwargs and torch.device(kwargs["device"] or "cpu").type == "cuda":
            kwargs["device"] = torch.device("cpu")
        if operation.overloadpacket in CONVOLUTIONS:  # a CPU is very slow in 16 bits; the result is rounded to them
            args = tree_map_only(torch.Tensor, torch.Tensor.float, args)
        return operation(*args, **kwargs)

    def _upload(self, results, device):
        def upload(result):
            if not isinstance(result, torch.Tensor):
                return result
            self.contexts.add(device.index or 0)
            layout = torch.empty_like(result)
            with self._mode:
                fake = torch.empty_strided(layout.shape, layout.stride(), dtype=layout.dtype, device=device)
            values_of(fake).copy_(result)
            return fake

        return tree_map(upload, results)

    def _depends_on_values(self, operation, args):
        if operation.overloadpacket in INDEXING:
            return any(index is not None and index.dtype == torch.bool for index in args[1])
        tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
        return bool(tags & set(operation.tags)) or operation.namespace == "torchvision"

    def _wait(self, cause):
        if self._waiting_is_an_error:
            raise RuntimeError(f"called a synchronizing CUDA operation: {cause}")

    def _check_as_cudnn(self, operation, tensors):
        assert len({tensor.device for tensor in tensors}) == 1, f"{operation} across devices"
        if operation.overloadpacket in BATCH_NORMS:
            offsets = [tensor.storage_offset() * tensor.element_size() for tensor in tensors if tensor.ndim == 1]
            assert not any(offset % 16 for offset in offsets), "CUDA error: misaligned address"
            return
        assert len({tensor.dtype for tensor in tensors}) == 1, f"{operation} of mixed types"
        if operation is aten.convolution.default:
            cudnn = torch.backends.cudnn
            self.convolutions.append(
                SimpleNamespace(
                    device=tensors[0].device,
                    dtype=tensors[0].dtype,
                    thread=threading.current_thread(),
                    training=torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors),
                    autotuned=cudnn.benchmark,
                    tf32=cudnn.conv.fp32_precision == "tf32",
                )
            )


class _Dispatch(TorchDispatchMode):
    def __init__(self, gpus):
        super().__init__()
        self._gpus = gpus

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return self._gpus.dispatch(operation, args, kwargs or {})


class _Stream(nullcontext):
    """Or an event. Nothing runs ahead of the host, so there is nothing to wait for."""

    def __getattr__(self, name):
        return lambda *_: self


def _pin(tensor):
    copy = tensor.clone()
    copy.untyped_storage().pinned = True
    return copy


def _deep_copy(fake, _memo):
    copy = fake.detach().clone()
    return torch.nn.Parameter(copy, fake.requires_grad) if isinstance(fake, torch.nn.Parameter) else copy


@torch.no_grad()
def _backward(loss):
    """Call each node of autograd's graph in turn. torch's own engine would first ask the driver for its streams."""
    consumers, unseen = {loss.grad_fn: []}, [loss.grad_fn]
    while unseen:
        node = unseen.pop()
        for earlier, _ in node.next_functions:
            if earlier is not None:
                unseen += [] if earlier in consumers else [earlier]
                consumers.setdefault(earlier, []).append(node)

    gradients = {loss.grad_fn: {0: torch.ones_like(loss)}}
    for node in TopologicalSorter(consumers).static_order():
        arrived, expected = gradients.pop(node, {}), node._input_metadata
        if not arrived:
            continue
        inputs = [arrived.get(slot) for slot in range(len(expected))]
        if hasattr(node, "variable"):
            parameter, (gradient,) = node.variable, inputs
            assert gradient.device == parameter.device, "a gradient is on another device than its parameter"
            parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
            continue
        outputs = node.apply(*inputs) if isinstance(node, torch.autograd.function.BackwardCFunction) else node(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        # A Function written in Python also answers for its arguments that are no tensors, which come first here.
        for (earlier, slot), gradient in zip(node.next_functions, outputs[-len(node.next_functions) :], strict=True):
            if earlier is not None and gradient is not None:
                wanted, sums = earlier._input_metadata[slot], gradients.setdefault(earlier, {})
                gradient = gradient.sum_to_size(tuple(wanted.shape)).to(wanted.dtype)
                sums[slot] = sums[slot] + gradient if slot in sums else gradient


def _broadcast(tensors, devices, *_):
    """As torch does it: the tensors of one type travel end to end in one buffer, and arrive as views of it."""
    copies = [list(tensors)]
    for index in devices[1:]:
        arrived = {}
        for dtype in {tensor.dtype for tensor in tensors}:
            group = [tensor for tensor in tensors if tensor.dtype == dtype]
            buffer = torch.cat([tensor.detach().reshape(-1) for tensor in group]).to(f"cuda:{index}")
            parts = buffer.split([tensor.numel() for tensor in group])
            arrived |= {id(tensor): part.view(tensor.shape).detach() for tensor, part in zip(group, parts, strict=True)}
        copies.append([arrived[id(tensor)] for tensor in tensors])
    return copies


def _scatter(tensor, devices, sizes, dim, _streams):
    parts = tensor.split(sizes, dim) if sizes else tensor.chunk(len(devices), dim)
    return tuple(part.to(f"cuda:{index}") for part, index in zip(parts, devices, strict=False))


@contextmanager
def fake_gpus():
    gpus = FakeGpus()

    @contextmanager
    def in_this_thread():
        torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=) then copies in the usual way
        try:
            with _Dispatch(gpus):
                yield
        finally:
            torch._C._set_only_lift_cpu_tensors(False)

    def run_thread(thread, run=threading.Thread.run):
        with in_this_thread():
            run(thread)

    def index_of(device):
        return device if isinstance(device, int) else torch.device(device or "cuda:0").index or 0

    def free_and_total(device):
        gpus.contexts.add(index_of(device))
        return CARD["total_memory"], CARD["total_memory"]

    stand_ins = {
        torch.cuda: {
            "is_available": lambda: True,
            "device_count": lambda: 2,
            "current_device": lambda: 0,
            "is_bf16_supported": lambda *_, **__: True,
            "_lazy_init": lambda: None,
            "get_device_properties": lambda device: gpus.cards[index_of(device)],
            "set_device": lambda device: gpus.contexts.add(index_of(device)),
            "mem_get_info": free_and_total,
            "memory_reserved": lambda device: int(index_of(device) in gpus.contexts),
            **dict.fromkeys(["Stream", "current_stream", "stream", "device"], _Stream),
        },
        torch.accelerator: {
            "is_available": lambda: True,
            "current_accelerator": lambda *_, **__: torch.device("cuda"),
            **dict.fromkeys(["current_stream", "device_index"], _Stream),
        },
        torch.Tensor: {"pin_memory": _pin, "record_stream": lambda *_: None, "backward": _backward},
        FakeTensor: {"__deepcopy__": _deep_copy},
        torch._C: {"_InferenceMode": lambda _: torch.no_grad()},  # under it, an operation would not arrive in its parts
        torch.utils: {"swap_tensors": lambda old, new: setattr(old, "data", new.detach())},
        torch.backends.cudnn: {"enabled": False},
        threading.Thread: {"run": run_thread},
        _functions: {"_get_stream": _Stream},
        comm: {
            "broadcast_coalesced": _broadcast,
            "scatter": _scatter,
            "gather": lambda parts, dim, index: torch.cat([part.to(f"cuda:{index}") for part in parts], dim),
            "reduce_add_coalesced": lambda rows, index: tuple(
                sum(part.to(f"cuda:{index}") for part in parts) for parts in zip(*rows, strict=True)
            ),
        },
    }
    with ExitStack() as stack:
        with gpus._mode:  # entering it once makes torch's C++ side take CUDA devices that do not exist
            pass
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for owner, attributes in stand_ins.items():
            for name, stand_in in attributes.items():
                patch.setattr(owner, name, stand_in)
        stack.enter_context(in_this_thread())
        yield gpus
