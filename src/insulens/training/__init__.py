"""Model training: the training loop, checkpoints and the calibration of the model card."""
