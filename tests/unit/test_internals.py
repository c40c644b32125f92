"""The private parts of Ray, xgboost-ray and torch that the product reaches into are still where it expects them."""

import inspect
import re

import pytest
import torch
import xgboost_ray

from pnn_dist.embed import runtime, torch_internals
from pnn_dist.engine import ray_internals, xgboost_ray_internals
from pnn_dist.engine.patching import replaced
from tests.support import ROOT


def test_no_other_module_reaches_into_a_private_api_or_imports_mock():
    private = re.compile(r"\b(ray|torch|xgboost_ray)(\.\w+)*(\._[a-z]| import _)|ray\.train\.v2|unittest")
    reaching = {path.name for path in ROOT.glob("pnn_dist/**/*.py") if private.search(path.read_text())}
    assert all(name.endswith("_internals.py") for name in reaching) and reaching


def test_replacing_what_is_not_there_is_an_error():
    with pytest.raises(AttributeError), replaced(torch, _no_such_thing=1):
        pass


def test_ray_still_starts_its_api_server_and_its_monitor_through_these_methods():
    from ray._private.node import Node

    with ray_internals.nodes_on_loopback():
        assert Node.start_api_server is Node.start_monitor
    source = inspect.getsource(Node.start_head_processes)
    assert "self.start_api_server(" in source and "self.start_monitor(" in source


def test_ray_train_and_serve_still_have_their_hooks():
    from ray.autoscaler._private.commands import debug_status
    from ray.serve._private import replica

    with ray_internals.training_raises_on_interrupt():
        assert "_register_sigint_handler(" in inspect.getsource(ray_internals.plain_trainer())
    assert "add_port_to_grpc_server(" in inspect.getsource(replica)
    assert "address" in inspect.signature(debug_status).parameters


def test_xgboost_ray_still_calls_the_functions_that_are_replaced():
    with xgboost_ray_internals.training_in("group"):
        assert xgboost_ray.main._create_placement_group() == "group"
    source = inspect.getsource(xgboost_ray.main)
    assert all(source.count(f"{name}(") > 1 for name in ("_start_rabit_tracker", "_stop_rabit_tracker"))


def test_the_fast_linear_layer_works_on_this_torch_and_is_left_out_on_one_that_lacks_it(monkeypatch):
    from torch.distributed._functional_collectives import all_reduce

    assert list(inspect.signature(all_reduce).parameters)[1:3] == ["reduceOp", "group"]
    assert torch_internals.has_dnn_linear() == (torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"))
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", None)
    monkeypatch.setattr(runtime, "has_dnn_linear", torch_internals.has_dnn_linear.__wrapped__)
    assert type(runtime.for_inference(torch.nn.Linear(3, 2), torch.device("cpu"))) is torch.nn.Linear
