import pytest
import torch
from models.builds import TEXTS, find, gap

from stillface.models import loading
from stillface.models.fast import attention, kernels, matmul


@torch.no_grad()
def test_laid_out_weights_give_the_plain_products_and_follow_an_edit(store):
    model = find("random:qwen2", store, dtype="bfloat16", device="cpu")
    with model.open() as network:
        if not list(matmul.laid_out_forwards(network.model)):
            pytest.skip("this CPU has no bfloat16 kernels")
        ids, results = network.padded([model.chat.prompt(TEXTS[2])]), []
        for _ in range(2):
            plain = network.logits(network.forward(ids))
            with kernels.fused(network):
                assert "forward" in vars(network.head)
                torch.testing.assert_close(network.logits(network.forward(ids)), plain)
            results.append(plain)
            network.blocks[0].mlp.down_proj.weight.data.zero_()
    loading.evict()
    assert not torch.allclose(*results, atol=0.1)


@torch.no_grad()
def test_a_large_key_bias_does_not_blur_our_attention(store):
    model = find("random:qwen2", store, dtype="bfloat16")
    with model.open() as network:
        # The first block, where both kernels get the same inputs. The bias magnifies any later difference.
        layer, mixed = network.blocks[0].self_attn, []
        # In the slowest channel of each rotation, so that it adds nearly the same to every score.
        layer.k_proj.bias[7::16] = layer.q_proj.bias[7::16] = 60
        layer.o_proj.register_forward_pre_hook(lambda _, inputs: mixed.append(inputs[0]))
        for kernel in (network.attending(attention.GROUPED), network.stock()):
            with kernel:
                network.forward(network.padded([model.chat.prompt(TEXTS[2])]))
    loading.evict()
    assert gap(*mixed) < 0.02
