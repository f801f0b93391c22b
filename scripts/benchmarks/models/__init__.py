"""Benchmarks and checks of `hotops optimize` on whole models."""
