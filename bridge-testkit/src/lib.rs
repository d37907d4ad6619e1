//! A scripted model and the real Harness and Hermes, for tests, benchmarks and the demo
