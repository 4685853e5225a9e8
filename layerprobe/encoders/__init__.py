"""Text encoders: one subpackage for each family of models, behind the interface in `base`."""
