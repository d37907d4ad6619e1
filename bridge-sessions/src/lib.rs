//! Reads DeepSeek Harness's session history
