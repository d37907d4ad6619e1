//! Starts DeepSeek Harness and speaks its Remote API
