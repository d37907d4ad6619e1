//! The durable task queue of hermes-dsh-bridge
