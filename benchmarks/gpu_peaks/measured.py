"""What programs.py printed on an NVIDIA H100 80GB HBM3, with PyPI's torch 2.11.0 and driver 580, in bytes."""

ON_AN_H100 = {
    "convnet_training": 1_658_674_688,
    "efficientnet_forward": 768_067_584,
    "fused_attention": 16_778_752,
    "lstm_gradients": 68_075_520,
    "mlp_autocast": 2_326_925_824,
    "mlp_checkpointed": 711_340_032,
    "mlp_inference": 219_168_768,
    "mlp_training": 433_092_096,
    "resnet_inference": 137_692_672,
    "small_layers": 122_880,
    "transformer_training": 3_779_540_480,
}
