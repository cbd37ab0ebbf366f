"""A compact segmentation network: trained with PyTorch, run by ONNX Runtime."""
