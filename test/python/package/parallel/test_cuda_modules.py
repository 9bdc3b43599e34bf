"""`parallelize` on modules that PyTorch holds on a GPU, which the stand-in cannot play."""

import diffusers
import pytest
import torch
from samples import Mlp, assert_same, refused
from test_diffusers_pipelines import FLUX, check, make_lora, run
from test_following import NEW_VALUES
from twins import Layer, Twins, count_eager_products, counting_captures

import suffuse
from harness import pipelines
from harness.targets import ON_HARDWARE

pytestmark = pytest.mark.skipif(not ON_HARDWARE, reason="PyTorch's CUDA tensors need a GPU")

ON_ONE_AND_TWO = pytest.mark.parametrize("ranks", [1, 2])
WAN = {"num_frames": 9, "height": 48, "width": 32, "max_sequence_length": 8}
IMAGES = {"image": torch.rand(1, 3, 32, 24), "control_image": torch.rand(1, 3, 32, 24)}
PIPELINES = {
    "flux": (pipelines.make_flux, FLUX),
    "wan": (pipelines.make_wan, WAN),
    "controlnet": (pipelines.make_controlled_image_to_image, IMAGES),
}


@pytest.fixture(autouse=True)
def _without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def x():
    return torch.randn(6, 4, device="cuda")


@ON_ONE_AND_TWO
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_gives_what_it_gave(name, ranks):
    make, settings = PIPELINES[name]
    twins = Twins(lambda: make().to("cuda"), mesh={"x": ranks})
    check(twins, **settings)
    assert count_eager_products(run, twins.split, **settings) == 0


def test_a_pipeline_follows_its_adapter():
    twins = Twins(lambda: pipelines.make_flux(layers=2).to("cuda"), mesh=None)
    before, ink = check(twins, **FLUX), make_lora(1)
    twins.change(lambda pipe: pipe.load_lora_weights(dict(ink), "ink"))
    assert not torch.equal(check(twins, **FLUX), before)
    twins.change(lambda pipe: pipe.fuse_lora(lora_scale=0.5))
    check(twins, **FLUX)


@pytest.mark.filterwarnings("ignore::suffuse.FallbackWarning")
def test_a_pipeline_may_wait_in_host_memory():
    twins = Twins(pipelines.make_flux, mesh=None)
    twins.change(lambda pipe: pipe.enable_model_cpu_offload())
    for _ in range(2):
        check(twins, **FLUX)


@ON_ONE_AND_TWO
@pytest.mark.parametrize("change", sorted(NEW_VALUES.keys() - {"numpy", "new_data"}))
def test_new_values_of_weights_are_followed(change, ranks, x):
    twins = Twins(lambda: Mlp(4).cuda(), mesh={"x": ranks})
    before = [twins.check(x) for _ in range(3)][-1]
    with counting_captures() as captures:
        twins.change(NEW_VALUES[change])
        assert not torch.equal(twins.check(x), before)
    assert captures.call_count == 0


def test_a_module_moves_between_devices(x):
    twins = Twins(lambda: Mlp(4), mesh=None)
    for device in "cuda", "cpu", "cuda":
        twins.change(lambda model, device=device: model.to(device))
        assert twins.check(x.to(device)).device.type == device


def test_a_write_to_a_weight_waits_for_the_calls_before_it(x):
    twins = Twins(lambda: Mlp(4).cuda(), mesh=None)
    want = [twins.check(x) for _ in range(3)][-1]
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        early = twins.split(x)
        twins.change(NEW_VALUES["in_place"])
        twins.check(x)
        assert_same(early, want)


def test_autocast_is_followed(x):
    twins = Twins(lambda: Mlp(4).cuda())
    with torch.autocast("cuda", torch.bfloat16):
        assert twins.check(x, tolerance=2**-6).dtype == torch.bfloat16


def test_noise_masks_and_host_scalars_are_pytorchs(x):
    def mix(self, x, mask, scale):
        return scale * self.layer(x[mask]).sum(0) + torch.randn(4, device=x.device)

    twins = Twins(lambda: Layer(mix).cuda())
    with pytest.warns(suffuse.FallbackWarning, match="randn"):
        twins.check(x, x[:, 0] > 0, torch.tensor(0.5))


def test_weights_take_no_more_memory():
    model = torch.nn.Linear(8192, 8192, device="cuda", dtype=torch.bfloat16)
    x = torch.randn(64, 8192, device="cuda", dtype=torch.bfloat16)
    want, before = model(x), torch.cuda.memory_allocated()
    assert_same(suffuse.parallelize(model)(x), want, 2**-6)
    assert torch.cuda.memory_allocated() - before < model.weight.nbytes / 10


def test_a_program_gets_the_memory_that_pytorch_has_cached(x):
    torch.empty(2**30, dtype=torch.uint8, device="cuda")
    before = torch.cuda.memory_reserved()
    Twins(lambda: Mlp(4).cuda()).check(x)
    assert torch.cuda.memory_reserved() < before - 2**29


def test_tables_that_stay_on_the_host_are_taken():
    sizes = {"num_layers": 2, "num_attention_heads": 2, "joint_attention_dim": 8}
    twins = Twins(lambda: diffusers.QwenImageTransformer2DModel(**sizes).cuda().eval())
    image, text, time = (torch.rand(x, device="cuda") for x in [(1, 16, 64), (1, 10, 8), (1,)])
    twins.check(image, text, timestep=time, img_shapes=[[(1, 4, 4)]], tolerance=1e-4)


def test_the_backend_takes_cuda_tensors(x):
    model = Mlp(4).cuda().requires_grad_(False)
    assert_same(torch.compile(model, backend="suffuse")(x), model(x))


def test_a_call_inside_pytorchs_graph_capture_is_refused(x):
    twins = Twins(lambda: Mlp(4).cuda(), mesh=None)
    twins.check(x)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), refused("being captured"):
        twins.split(x + 1)
    twins.check(x)
