"""The Cross-View Splatter network. Layers that VGGT or AnySplat also have bear the names that their checkpoints use."""
