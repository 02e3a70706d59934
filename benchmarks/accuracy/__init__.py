"""The figures of docs/accuracy.md and docs/samplers-and-models.md."""
