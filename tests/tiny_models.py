"""Real transformers and diffusers classes, tiny and with random weights, saved as the hub lays them out."""

import torch

WIDTH = 8


def save_depth_network(folder, kind="depth_anything", **options):
    import transformers as t

    torch.manual_seed(0)
    vit = {"hidden_size": WIDTH, "num_hidden_layers": 4, "num_attention_heads": 1, "image_size": 64, "patch_size": 16}
    neck = {"neck_hidden_sizes": [4] * 4, "fusion_hidden_size": 4}
    backbone = t.Dinov2Config(**vit, out_indices=[1, 2, 3, 4], reshape_hidden_states=False)
    processor = t.DPTImageProcessor(size={"height": 64, "width": 64})
    if kind == "depth_anything":
        config = t.DepthAnythingConfig(
            backbone_config=backbone, reassemble_hidden_size=WIDTH, patch_size=16, **neck, **options
        )
    elif kind == "dpt":
        config = t.DPTConfig(**vit, intermediate_size=WIDTH, backbone_out_indices=[0, 1, 2, 3], **neck)
    elif kind == "zoedepth":
        config = t.ZoeDepthConfig(backbone_config=backbone, bottleneck_features=4, bin_embedding_dim=4, **neck)
        processor = t.ZoeDepthImageProcessor(size={"height": 64, "width": 64})
    else:
        config = t.GLPNConfig(depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, decoder_hidden_size=8)
        processor = t.GLPNImageProcessor()
    config.initializer_range = 0.2
    network = t.AutoModelForDepthEstimation.from_config(config)
    if kind == "depth_anything":
        network.head.conv3.weight.data.abs_()  # Or the last ReLU may leave nothing but zeros.
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def save_pipeline(folder, kind, **options):
    import diffusers as d
    import transformers as t

    torch.manual_seed(0)
    text = {"vocab_size": 4, "hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 1}
    clip = t.CLIPTextModel(t.CLIPTextConfig(**text, num_hidden_layers=1, bos_token_id=0, eos_token_id=1))
    parts = {"text_encoder": clip, "tokenizer": _tokenizer()}
    # Kontext always paints a megapixel, which only a long stride makes cheap.
    levels = 7 if "Kontext" in kind else 3
    vae = {
        "block_out_channels": (1,) * (levels - 1) + (4,),
        "down_block_types": ("DownEncoderBlock2D",) * levels,
        "up_block_types": ("UpDecoderBlock2D",) * levels,
        "norm_num_groups": 1,
    }
    blocks = {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 8, "num_attention_heads": 1}
    if "Klein" in kind:
        qwen = t.Qwen3Config(**text, num_hidden_layers=28, num_key_value_heads=1, head_dim=2)
        parts["text_encoder"] = t.Qwen3ForCausalLM(qwen)
        parts["vae"] = d.AutoencoderKLFlux2(**vae, latent_channels=2)
        parts["transformer"] = d.Flux2Transformer2DModel(
            **blocks, in_channels=8, joint_attention_dim=3 * WIDTH, axes_dims_rope=(2,) * 4, guidance_embeds=False
        )
    elif "Flux" in kind:
        t5 = t.T5Config(vocab_size=4, d_model=WIDTH, d_kv=4, d_ff=4, num_layers=1, num_heads=1)
        parts |= {"text_encoder_2": t.T5EncoderModel(t5), "tokenizer_2": _tokenizer()}
        parts["vae"] = d.AutoencoderKL(**vae, latent_channels=2, shift_factor=0.1)
        parts["transformer"] = d.FluxTransformer2DModel(
            **blocks,
            in_channels=80 if "Fill" in kind else 8,
            out_channels=8,
            joint_attention_dim=WIDTH,
            pooled_projection_dim=WIDTH,
            axes_dims_rope=(2, 2, 4),
            guidance_embeds=True,
        )
    else:
        parts["vae"] = d.AutoencoderKL(**vae)
        parts["unet"] = d.UNet2DConditionModel(
            sample_size=16,
            in_channels=8 if "Marigold" in kind else 9,
            block_out_channels=(8,),
            down_block_types=("DownBlock2D",),
            up_block_types=("UpBlock2D",),
            layers_per_block=1,
            norm_num_groups=1,
            cross_attention_dim=WIDTH,
            attention_head_dim=1,
        )
        if "Marigold" not in kind:
            parts |= {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    flow = "Flux" in kind
    scheduler = d.FlowMatchEulerDiscreteScheduler() if flow else d.DDIMScheduler(steps_offset=1, clip_sample=False)
    getattr(d, kind)(scheduler=scheduler, **parts, **options).save_pretrained(folder)
    return str(folder)


def _tokenizer():
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"<s>": 0, "</s>": 1, "?": 2}, unk_token="?"))
    return PreTrainedTokenizerFast(
        tokenizer_object=words,
        bos_token="<s>",
        add_bos_token=True,
        pad_token="</s>",
        model_max_length=8,
        chat_template="{{ messages[0].content }}",
    )
