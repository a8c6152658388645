"""A pretend CUDA device, whose tensors say `cuda:0` and compute on the CPU.

torch's dispatcher sees CUDA tensors, so CUDA's own autocast rules apply. Mixing devices, `.numpy()` and CPU generators
raise as they do on a GPU. It is a test aid: it covers neither cuDNN, NCCL, CUDA graphs, DeepSpeed's CUDA code, memory
nor speed. It uses private torch calls, some of which cannot be undone, so it needs a process of its own.
"""

import threading
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_map

from recem.concept.training.graphs import Graphed

NAME = "pretend GPU"
CPU = torch.device("cpu")
CUDA = torch.device("cuda", 0)
aten = torch.ops.aten
_ASK_DEVICE = torch.ops.prim.device.default
_SEQUENCES = (list, tuple)
_MOVES = {aten._to_copy, aten.copy_, aten.to}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_WAITS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}


class _State:
    backward_passes = 0
    forbid_waits = False


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device = CUDA

    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=CUDA, dispatch_device=True)
        self.held = held
        return self

    def __repr__(self):
        return f"OnGpu({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = isinstance(self, torch.nn.Parameter)
        return memo.setdefault(id(self), copy)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _Factories(TorchDispatchMode):
    """Catches the calls that make a tensor on the device from none that is there."""

    @classmethod
    def _should_skip_dynamo(cls):
        """Nothing is compiled here, and torch's guard against the compiler would run on every operation."""
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _in_autograd():
    """Autograd's engine wants real streams, so to it alone the tensors say `cpu`."""
    return _State.backward_passes > 0 and not torch.is_grad_enabled()


def _run(func, args, kwargs):
    if func is _ASK_DEVICE:
        return CPU if _in_autograd() else CUDA
    leaves = _leaves(args, kwargs)
    reads_gpu = any(isinstance(leaf, OnGpu) for leaf in leaves)
    target = next((leaf.type for leaf in leaves if isinstance(leaf, torch.device)), None)
    if _in_autograd():
        target = "cuda"
    if not reads_gpu and target != "cuda":
        return func(*args, **kwargs)
    if not _in_autograd():
        _enforce_rules(func, args, kwargs, leaves, target)

    result = func(*_unwrap(args), **{name: _unwrap(value) for name, value in kwargs.items()})
    if target == "cpu" or (func.overloadpacket is aten.copy_ and not isinstance(args[0], OnGpu)):
        return result
    if _returns_first_argument(func) and isinstance(args[0], OnGpu):
        return args[0]
    result = _wrap(result)
    if result is None or not reads_gpu:
        return result
    return return_and_correct_aliasing(func, args, kwargs, result)


@cache
def _returns_first_argument(func):
    """As `add_` does. `return_and_correct_aliasing` would work that out anew on every call, which is slow."""
    schema = func._schema
    if len(schema.returns) != 1 or torch.Tag.inplace_view in func.tags:
        return False
    aliases = [part.alias_info for part in (*schema.arguments[:1], schema.returns[0])]
    return all(alias is not None and alias.is_write for alias in aliases)


# An operator's arguments nest only as lists. These three run for every operation, where torch's pytree is too slow.
def _leaves(args, kwargs):
    leaves = []
    for argument in (*args, *kwargs.values()):
        if isinstance(argument, _SEQUENCES):
            leaves += argument
        else:
            leaves.append(argument)
    return leaves


def _unwrap(value):
    if isinstance(value, _SEQUENCES):
        return [_unwrap(part) for part in value]
    if isinstance(value, OnGpu):
        return value.held
    return CPU if isinstance(value, torch.device) else value


def _wrap(value):
    if isinstance(value, _SEQUENCES):
        return type(value)([_wrap(part) for part in value])
    return OnGpu(value) if isinstance(value, torch.Tensor) else value


def _enforce_rules(func, args, kwargs, leaves, target):
    operation = func.overloadpacket
    on_host = [t for t in leaves if isinstance(t, torch.Tensor) and not isinstance(t, OnGpu) and t.dim()]
    if on_host and operation not in _MOVES:
        only_indices = operation in _INDEXING and not any(argument is t for argument in args for t in on_host)
        if not only_indices:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {func}")
    if any(isinstance(leaf, torch.Generator) for leaf in leaves):
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    waits = operation in _WAITS or target == "cpu" or (on_host and not kwargs.get("non_blocking"))
    if waits and _State.forbid_waits:
        raise RuntimeError(f"called a synchronizing CUDA operation: {func}")


def _set_sync_debug_mode(mode):
    _State.forbid_waits = mode == "error"


def _backward(run):
    def backward(roots, *arguments, **options):
        if not isinstance(roots[0], OnGpu):
            return run(roots, *arguments, **options)
        _State.backward_passes += 1
        try:
            with torch.no_grad():
                return run(roots, *arguments, **options)
        finally:
            _State.backward_passes -= 1

    return backward


def _recurrent(forward):
    """cuDNN's cells are one call, and under any autocast they run in fp16 (torch's AutocastRNN.cpp)."""

    def run(self, values, memory=None):
        if not values.is_cuda:
            return forward(self, values, memory)
        dtype = torch.float16 if torch.is_autocast_enabled("cuda") else torch.float32
        is_lstm = isinstance(self, torch.nn.LSTM)
        if memory is None:
            zeros = values.new_zeros(self.num_layers, len(values), self.hidden_size)
            memory = (zeros, zeros) if is_lstm else zeros
        cell = torch.lstm if is_lstm else torch.gru
        with patch.object(_State, "forbid_waits", False):
            inputs = tree_map(lambda t: t.to(dtype).float().cpu(), (values, memory, self._flat_weights))
            hidden, *state = cell(*inputs, True, self.num_layers, 0.0, self.training, False, True)
            hidden, state = tree_map(lambda t: t.to(CUDA).to(dtype), (hidden, tuple(state)))
        return hidden, state if is_lstm else state[0]

    return run


def _recording(graphed, call, device):
    def replay():
        with patch.object(_State, "forbid_waits", True):
            return call()

    return replay


@contextmanager
def _in_this_thread():
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=) then goes through the dispatcher
    try:
        with _Factories(), torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        torch._C._set_only_lift_cpu_tensors(False)


@contextmanager
def pretend_cuda():
    torch._C._ensureCUDADeviceGuardSet()
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    backend_registration._setup_privateuseone_for_python_backend("idle")  # or autograd asks the driver for streams
    torch.idle.is_available = lambda: False
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "get_device_name": NAME,
        "device_count": 1,
        "current_device": 0,
        "mem_get_info": (2**33, 2**33),
        **dict.fromkeys(
            ["set_device", "_lazy_init", "manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state"]
        ),
    }
    replacements = [
        *((torch.cuda, name, lambda *_, answer=answer, **__: answer) for name, answer in answers.items()),
        *((cell, "forward", _recurrent(cell.forward)) for cell in (torch.nn.LSTM, torch.nn.GRU)),
        (torch.Tensor, "pin_memory", lambda tensor: tensor),
        (torch.cuda, "set_sync_debug_mode", _set_sync_debug_mode),
        (torch.autograd, "_engine_run_backward", _backward(torch.autograd._engine_run_backward)),
        (threading.Thread, "run", _in_this_thread()(threading.Thread.run)),
    ]
    # A pretend graph has the real one's buffers, and runs its Python again.
    replacements += [(Graphed, "_warm_up", lambda _, call, device: call()), (Graphed, "_record", _recording)]
    torch.backends.cudnn.enabled = False
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(patch.object(owner, name, replacement))
        stack.enter_context(_in_this_thread())
        yield
