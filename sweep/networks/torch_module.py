"""A live torch module as the subject of a comparison. Its reference is the module itself in float64."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweep.devices.base import Device
from sweep.devices.surroundings import surroundings, take_over
from sweep.devices.user_code import describe
from sweep.model.dtypes import FLOAT_DTYPES
from sweep.model.errors import BadInput, quote
from sweep.model.text import one_line
from sweep.networks.subject import Place, Subject, Tensors, Traced

_SEND_IT = "define its classes at the top level of a module that can be imported, or export it to ONNX"


@dataclass(frozen=True)
class TorchModule(Subject):
    tracer = "cpu"
    # The dtype of the caller's autocast, and the one that the user asked to try.
    autocast: str = ""
    dtype: str = ""

    @property
    def _file(self) -> Path:
        return self.folder / "module.pt"

    def store(self, module: Any, inputs: Any, backward: Any, namespace: Mapping[str, Any]) -> None:
        """This alone runs in the caller's process. `backward` is a loss, an upstream gradient or None."""
        import cloudpickle
        import torch

        given = ((), dict(inputs)) if isinstance(inputs, Mapping) else (inputs, {})
        given = given if isinstance(given[0], tuple | list) else ((inputs,), {})
        try:
            # A compiled module wraps the one that it was made from.
            torch.save([getattr(module, "_orig_mod", module), given, backward], self._file, cloudpickle)
        except Exception as error:
            raise BadInput(
                f"the module cannot be sent to a worker ({one_line(str(error))}); {_SEND_IT}"
            ) from None
        self._file.with_suffix(".paths").write_bytes(pickle.dumps(surroundings(namespace)))

    def _load(self) -> Any:
        import torch

        take_over(pickle.loads(self._file.with_suffix(".paths").read_bytes()))
        try:
            return torch.load(self._file, "cpu", weights_only=False, mmap=True)
        except Exception as error:
            raise BadInput(
                f"a worker cannot load the module ({one_line(describe(error))}); {_SEND_IT}"
            ) from None

    def trace(self, device: Device) -> Traced:
        import torch

        from sweep.cases.importers.live_model import capturing
        from sweep.networks.torch_results import gradients_of, sampling_each_module, tensors_in

        module, inputs, backward = self._load()
        traced, chance = Traced(reference_words="the module in float64"), torch.get_rng_state()
        try:
            with capturing(self.layers) as lines, torch.set_grad_enabled(backward is not None):
                with self._autocast("cpu"), sampling_each_module(module) as calls:
                    result = module(*inputs[0], **inputs[1])
                if not (outputs := tensors_in(result, "output")):
                    raise BadInput(
                        f"it returns {type(result).__name__}; wrap it so that it returns its tensors"
                    )
                upstream = _upstream(result, outputs, backward)
                if upstream and not gradients_of(outputs, upstream, _leaves(module, inputs)):
                    raise BadInput("nothing in it requires a gradient; leave out the loss, or unfreeze it")
        except BadInput:
            raise
        except Exception as error:
            shapes = ", ".join(str(list(one.shape)) for one in tensors_in(inputs, "").values())
            raise BadInput(
                f"on inputs of shape {shapes} it raises {describe(error)}; give inputs that it takes"
            ) from None
        torch.save(upstream, self._file.with_suffix(".upstream"))
        if not torch.equal(chance, torch.get_rng_state()):
            traced.notes.append(
                "It draws random numbers, which hide small differences; call eval() on it first."
            )
        convolutions = {name for line in lines for name in getattr(line, "layers", "").split(", ")}
        for name, is_output, _ in calls:
            words = f"the {'output' if is_output else 'input'} of {quote(name)}"
            traced.places.append(Place(words, name if is_output and name in convolutions else ""))
        kinds = {str(one.dtype).removeprefix("torch.") for one in (*module.parameters(), *outputs.values())}
        traced.dtypes = ({*kinds, self.autocast, self.dtype} & {*FLOAT_DTYPES}) or {"float32"}
        traced.dtypes |= {"int8" for one in module.modules() if ".quantized." in type(one).__module__}
        try:
            self._results(lambda module: module, "cpu", "float64")
        except Exception:
            self._file.with_suffix(".no_float64").touch()
            traced.reference_words = "the module on the CPU (it has no float64)"
        return traced

    def _autocast(self, device_type: str) -> Any:
        import torch

        return torch.autocast(device_type, getattr(torch, self.autocast or "bfloat16"), bool(self.autocast))

    def reference(self, device: Device, noise: float = 0, stop: int | None = None) -> Tensors:
        dtype = "" if self._file.with_suffix(".no_float64").exists() else "float64"
        return self._results(lambda module: module, "cpu", dtype, noise, stop)

    def run(self, device: Device, stop: int | None = None) -> Tensors | None:
        deploy = getattr(device, "deployed", None)
        return deploy and self._results(deploy, vars(device)["device"], self.dtype, stop=stop)

    def _results(
        self, deploy: Callable[[Any], Any], place: Any, dtype: str, noise: float = 0, stop: int | None = None
    ) -> Tensors:
        import torch

        from sweep.networks import torch_results as results

        module, inputs, _ = self._load()
        upstream = torch.load(self._file.with_suffix(".upstream")) if stop is None else {}
        kind = getattr(torch, dtype) if dtype else None
        module, inputs = module.to(place, kind), results.converted(inputs, place, kind)
        # With another seed, the noisy run also shows what chance does to the model.
        torch.manual_seed(bool(noise))
        with torch.set_grad_enabled(bool(upstream)), results.with_noise(module, inputs, noise):
            if stop is not None:
                with self._autocast(torch.device(place).type), results.sampling_each_module(module) as calls:
                    deploy(module)(*inputs[0], **inputs[1])
                return results.as_arrays({str(n): call[-1] for n, call in enumerate(calls[: stop + 1])})
            with self._autocast(torch.device(place).type):
                outputs = results.tensors_in(deploy(module)(*inputs[0], **inputs[1]), "output")
            return results.as_arrays(
                outputs | results.gradients_of(outputs, upstream, _leaves(module, inputs))
            )


def _leaves(module: Any, inputs: Any) -> dict[str, Any]:
    from sweep.networks.torch_results import tensors_in

    return tensors_in(inputs[0], "input") | tensors_in(inputs[1], "input") | dict(module.named_parameters())


def _upstream(result: Any, outputs: Mapping[str, Any], backward: Any) -> dict[str, Any]:
    """The gradient of each output. It is worked out once, so that every device gets the same."""
    import torch

    from sweep.networks.torch_results import tensors_in

    if callable(backward):
        sources = {name: one for name, one in outputs.items() if one.requires_grad}
        found: Any = [torch.ones(())] * len(outputs)
        if sources:
            found = torch.autograd.grad(
                backward(result), list(sources.values()), retain_graph=True, allow_unused=True
            )
        return {name: one for name, one in zip(sources or outputs, found, strict=True) if one is not None}
    upstream = tensors_in(backward, "output")
    for name, one in upstream.items():
        if name not in outputs or one.shape != outputs[name].shape:
            shapes = ", ".join(f"{own} {list(value.shape)}" for own, value in outputs.items())
            raise BadInput(
                f"grad_output has {name} {list(one.shape)}; give it the form of the outputs: {shapes}"
            )
    return upstream
